// Chooses each convolution's kernel: from the cache on disk, by timing if asked to tune, or else by
// heuristics.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "convolution/convolution.h"
#include "cudnn/cudnn.h"
#include "inference/choice_cache.h"
#include "runtime/backend.h"

namespace duskdet::cuda {

enum class KernelFamily {
  kBest,   // Our kernels, and cuDNN's where tuning finds them faster.
  kOwn,    // Never cuDNN.
  kMma,    // Ours, as on a card without wgmma.
  kCudnn,  // cuDNN, wherever it has a plan.
};

// Of `BackendOptions::kernels`, without the rank that may follow.
std::string family_name(const std::string& kernels);

struct Choice {
  Tactic tactic;
  std::shared_ptr<const CudnnPlan> plan;  // If there is one, it runs in place of the tactic.
};

class KernelChooser {
 public:
  // Gives the seconds that a choice takes.
  using Timer = std::function<double(const Choice&)>;

  KernelChooser(const Context& context, const BackendOptions& options);

  KernelFamily family() const { return family_; }
  Features features() const { return features_; }
  std::string description() const;

  // A task keeps its choice for the life of the chooser.
  Choice choose(const ConvolutionTask& task, const Timer& time);

  // Whether a task should run in one kernel with its follower. `time` gives the seconds of either way.
  bool fuses_follower(const ConvolutionTask& task, const std::function<double(bool fused)>& time);

 private:
  Choice decide(const std::string& key, const ConvolutionTask& task, const Timer& time);
  std::vector<Choice> cudnn_choices(const ConvolutionTask& task, int max_count);
  std::optional<Choice> parse(const std::string& stored, const std::vector<Tactic>& tactics);
  std::string print(const Choice& choice);
  Cudnn* cudnn();

  const Context& context_;
  BackendOptions options_;
  KernelFamily family_;
  std::optional<std::size_t> forced_rank_;  // For tests: "own:7" takes each task's eighth tactic.
  Features features_;
  ChoiceCache cache_;
  std::optional<std::unique_ptr<Cudnn>> cudnn_;  // Opened when it is first wanted; null if that failed.
  std::map<std::string, Choice> choices_;
  std::map<std::string, bool> fusions_;
};

}  // namespace duskdet::cuda
