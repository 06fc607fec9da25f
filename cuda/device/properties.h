// The figures of a card that kernels are planned by.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace duskdet::cuda {

// Compute capabilities.
inline constexpr int kAmpere = 80, kHopper = 90;

struct DeviceProperties {
  std::string name;
  int capability = 0;  // Such as 75 or 90.
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that one block may ask for.
  int driver = 0;

  // Each multiprocessor's share of the memory's bandwidth, and the L2 cache that they all share.
  double memory_bytes_per_cycle = 0;
  int l2_bytes = 0;
  int products_per_cycle = 0;  // Of one multiprocessor, with mma.sync in fp16.

  // Above 1 on a card that acts as a lesser one. Each block then takes so many times the shared memory that
  // it needs, so that no more of them fit on a multiprocessor than would there.
  double shared_inflation = 1;

  int shared_bytes_kept_per_block() const { return capability < kAmpere ? 0 : 1024; }  // By the system.
  int shared_bytes_per_multiprocessor() const { return shared_bytes + shared_bytes_kept_per_block(); }
  int shared_bytes_for_each(int blocks) const {
    return shared_bytes_per_multiprocessor() / blocks - shared_bytes_kept_per_block();
  }
};

int products_per_cycle_of(int capability, std::string_view name);

// A kind of card that a better one can act as, so that its kernels can be tested and timed there.
struct LesserCard {
  std::string_view name;
  int capability, shared_bytes;
};

// Those that DUSKDET_KERNELS can name: "ampere" and "turing".
std::optional<LesserCard> find_lesser_card(std::string_view name);

// Throws if the card cannot.
DeviceProperties acting_as(const LesserCard& lesser, const DeviceProperties& card);

}  // namespace duskdet::cuda
