// The text files of a model. The C library takes them in UTF-8 alone.
#pragma once

#include <string>
#include <vector>

#include "core/errors.h"

namespace duskdet::c {

struct NamesError : Error {
  explicit NamesError(const std::string& message) : Error("NamesError", message) {}
};

// Without a byte-order mark, and with every line end as "\n".
std::string read_text(const std::string& path);

std::vector<std::string> read_names(const std::string& path, int classes);

}  // namespace duskdet::c
