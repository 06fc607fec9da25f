// The exceptions of the core. Each becomes the Python class of the same name.
#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace duskdet {

// Joins its arguments as a stream would print them, whatever the process's locale.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

class Error : public std::runtime_error {
 public:
  Error(const char* kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  const char* kind() const noexcept { return kind_; }

 private:
  const char* kind_;
};

struct ArgumentError : Error {
  explicit ArgumentError(const std::string& message) : Error("ArgumentError", message) {}
};
struct FileError : Error {
  explicit FileError(const std::string& message) : Error("FileError", message) {}
};
struct CfgError : Error {
  explicit CfgError(const std::string& message) : Error("CfgError", message) {}
};
struct WeightsError : Error {
  explicit WeightsError(const std::string& message) : Error("WeightsError", message) {}
};
struct ImageError : Error {
  explicit ImageError(const std::string& message) : Error("ImageError", message) {}
};
struct DataError : Error {
  explicit DataError(const std::string& message) : Error("DataError", message) {}
};
struct LimitError : Error {
  explicit LimitError(const std::string& message) : Error("LimitError", message) {}
};
struct DeviceError : Error {
  explicit DeviceError(const std::string& message) : Error("DeviceError", message) {}
};
struct NumericError : Error {
  explicit NumericError(const std::string& message) : Error("NumericError", message) {}
};

// The device had no room. Freeing something and trying again may help.
struct OutOfMemory : LimitError {
  using LimitError::LimitError;
};

}  // namespace duskdet
