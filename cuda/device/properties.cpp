#include "device/properties.h"

#include "core/errors.h"

namespace duskdet::cuda {

// The driver does not tell it. The chips for data centres and the Orin have the wide tensor cores, and a
// GeForce runs at half its rate when the sums are fp32.
int products_per_cycle_of(int capability, std::string_view name) {
  if (capability == kHopper || capability / 10 == 10) return 1300;
  if (capability == kAmpere || capability == 87) return 1024;
  return name.find("GeForce") == name.npos ? 512 : 256;
}

std::optional<LesserCard> find_lesser_card(std::string_view name) {
  for (const LesserCard card : {LesserCard{"ampere", 86, 99 << 10}, LesserCard{"turing", 75, 64 << 10}}) {
    if (card.name == name) return card;
  }
  return std::nullopt;
}

DeviceProperties acting_as(const LesserCard& lesser, const DeviceProperties& card) {
  if (card.shared_bytes < lesser.shared_bytes) {
    throw DeviceError(text("the ", card.name, " has too little shared memory to act as `", lesser.name,
                           "`. Unset DUSKDET_KERNELS."));
  }
  DeviceProperties acting = card;
  acting.name = text(card.name, " as ", lesser.name);
  acting.capability = lesser.capability;
  acting.shared_bytes = lesser.shared_bytes;
  acting.shared_inflation = 1.0 * card.shared_bytes / lesser.shared_bytes;
  return acting;
}

}  // namespace duskdet::cuda
