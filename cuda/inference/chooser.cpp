#include "inference/chooser.h"

#include <algorithm>
#include <cstdlib>

#include "core/errors.h"

namespace duskdet::cuda {
namespace {

constexpr std::size_t kTacticsTimed = 16;
constexpr int kPlansTimed = 3;

// A kernel is timed among copies of itself, not among its real neighbours. So a small lead over the
// heuristic's choice counts for nothing.
constexpr double kMinGain = 1.04;

KernelFamily parse_family(const std::string& name) {
  if (name.empty()) return KernelFamily::kBest;
  if (name == "own" || find_lesser_card(name)) return KernelFamily::kOwn;
  if (name == "mma") return KernelFamily::kMma;
  if (name == "cudnn") return KernelFamily::kCudnn;
  throw ArgumentError(
      text("a GPU has no kernels called `", name, "`: use own, mma, ampere, turing or cudnn."));
}

std::optional<std::size_t> parse_rank(const std::string& name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string::npos) return std::nullopt;
  return std::strtoul(name.c_str() + colon + 1, nullptr, 10);
}

// All that a choice depends on.
std::string key_of(const ConvolutionTask& task, KernelFamily family) {
  const auto tensor = [](const Tensor& t) { return text(t.shape, '/', t.stride); };
  const auto axis = [](const Axis& a) {
    return text(a.size, ',', a.stride, ',', a.dilation, ',', a.pad_before, ',', a.pad_after);
  };
  return text("family ", static_cast<int>(family), ' ', name_of(task.type()), " batch ", task.input.shape.n,
              ' ', tensor(task.input), " to ", tensor(task.output), " and ", task.second_output.shape.c,
              " window ", axis(task.window.y), ' ', axis(task.window.x), " groups ", task.groups, ' ',
              name_of(task.activation), task.residual.data ? " residual" : "",
              task.upsamples ? " doubled" : "", task.pools ? " pooled" : "",
              task.writes_bytes() ? " to bytes" : "",
              task.follower_filters > 0
                  ? text(" followed by ", task.follower_filters, task.output.data ? "" : " alone")
                  : "");
}

}  // namespace

std::string family_name(const std::string& kernels) { return kernels.substr(0, kernels.find(':')); }

KernelChooser::KernelChooser(const Context& context, const BackendOptions& options)
    : context_(context),
      options_(options),
      family_(parse_family(family_name(options.kernels))),
      forced_rank_(parse_rank(options.kernels)),
      features_(probe_features(context)),
      cache_(options.cache_folder, context.properties()) {
  if (options.precision == Precision::kBf16 && !features_.bfloat) {
    throw DeviceError(context.properties().capability < kAmpere
                          ? text("the ", context.properties().name, " cannot run bf16. Use fp16 or fp32.")
                          : text("this build has no bf16 code for the ", context.properties().name,
                                 ". Use fp16 or fp32, or reinstall duskdet from source on this machine."));
  }
  if (family_ == KernelFamily::kMma) features_.warpgroups = false;
  if (family_ == KernelFamily::kCudnn) cudnn_ = open_cudnn(context, options.library_folders);
}

std::string KernelChooser::description() const {
  if (family_ == KernelFamily::kCudnn) return "cuDNN";
  const bool plain = options_.precision == Precision::kFp32;
  return text(plain                  ? "own"
              : features_.warpgroups ? "wgmma"
                                     : "mma.sync",
              " kernels", options_.tune ? ", tuned" : "");
}

Choice KernelChooser::choose(const ConvolutionTask& task, const Timer& time) {
  const std::string key = key_of(task, family_);
  if (const auto found = choices_.find(key); found != choices_.end()) return found->second;
  return choices_.emplace(key, decide(key, task, time)).first->second;
}

bool KernelChooser::fuses_follower(const ConvolutionTask& task, const std::function<double(bool)>& time) {
  const std::string key = key_of(task, family_) + " fusion";
  const auto [entry, is_new] = fusions_.try_emplace(key);
  bool& fuses = entry->second;
  if (!is_new) return fuses;
  fuses = !tactics_for(task, context_.properties(), features_).empty();
  if (!fuses || forced_rank_) return fuses;
  if (const std::optional<std::string> stored = cache_.find(key)) {
    fuses = *stored == "fused";
  } else if (options_.tune) {
    fuses = time(true) < time(false) * kMinGain;
    cache_.store(key, fuses ? "fused" : "apart");
  }
  return fuses;
}

Choice KernelChooser::decide(const std::string& key, const ConvolutionTask& task, const Timer& time) {
  const std::vector<Tactic> tactics = tactics_for(task, context_.properties(), features_);
  if (forced_rank_) return {tactics[*forced_rank_ % tactics.size()]};
  const bool keeps_first_plan = family_ == KernelFamily::kCudnn && !options_.tune;
  const std::string tuned_key = key + " tuned";
  for (const std::string& wanted : {tuned_key, keeps_first_plan ? key : tuned_key}) {
    const std::optional<std::string> stored = cache_.find(wanted);
    if (const std::optional<Choice> choice = stored ? parse(*stored, tactics) : std::nullopt) return *choice;
  }
  if (!options_.tune && !keeps_first_plan) return {tactics[0]};

  std::vector<Choice> candidates = cudnn_choices(task, options_.tune ? kPlansTimed : 1);
  if (family_ != KernelFamily::kCudnn || candidates.empty()) {
    for (std::size_t i = 0; i < tactics.size(); ++i) {
      if (i < kTacticsTimed || tactics[i].algorithm != tactics[0].algorithm)
        candidates.push_back({tactics[i]});
    }
  }
  std::vector<double> seconds(candidates.size());
  if (options_.tune && candidates.size() > 1) std::ranges::transform(candidates, seconds.begin(), time);
  const auto heuristic_choice =
      std::ranges::find_if(candidates, [](const Choice& choice) { return !choice.plan; });
  if (heuristic_choice != candidates.end()) seconds[heuristic_choice - candidates.begin()] /= kMinGain;
  const Choice& best = candidates[std::ranges::min_element(seconds) - seconds.begin()];
  cache_.store(options_.tune ? tuned_key : key, print(best));
  return best;
}

std::vector<Choice> KernelChooser::cudnn_choices(const ConvolutionTask& task, int max_count) {
  std::vector<Choice> choices;
  const bool is_bare =
      !task.upsamples && !task.pools && !task.second_output.data && task.follower_filters == 0;
  if (!is_bare || task.is_quantized() || task.writes_bytes() || task.input.stride % kChannelRun != 0 ||
      !cudnn())
    return choices;
  for (auto& plan : cudnn()->plans_for(task, max_count)) choices.push_back({.plan = std::move(plan)});
  return choices;
}

std::string KernelChooser::print(const Choice& choice) {
  return choice.plan ? text("cudnn ", cudnn()->version(), '\n', choice.plan->serialized())
                     : name_of(choice.tactic);
}

std::optional<Choice> KernelChooser::parse(const std::string& stored, const std::vector<Tactic>& tactics) {
  if (!stored.starts_with("cudnn ")) {
    const auto found =
        std::ranges::find(tactics, stored, [](const Tactic& tactic) { return name_of(tactic); });
    return found == tactics.end() ? std::nullopt : std::optional(Choice{*found});
  }
  if (!cudnn()) return std::nullopt;
  const std::string heading = text("cudnn ", cudnn()->version(), '\n');
  auto plan = stored.starts_with(heading) ? cudnn()->restore(stored.substr(heading.size())) : nullptr;
  return plan ? std::optional(Choice{.plan = std::move(plan)}) : std::nullopt;
}

Cudnn* KernelChooser::cudnn() {
  if (!cudnn_ && family_ == KernelFamily::kBest) {
    try {
      cudnn_ = open_cudnn(context_, options_.library_folders);
    } catch (const DeviceError&) {
      cudnn_ = nullptr;  // It is optional: our own kernels run everything.
    }
  }
  return cudnn_ ? cudnn_->get() : nullptr;
}

}  // namespace duskdet::cuda
