// Every op but convolution. All of these kernels start early.
#pragma once

#include <span>
#include <vector>

#include "device/launch.h"
#include "device/pointer.h"
#include "graph/ops.h"

namespace duskdet::cuda {

// The tensors have one type. Only max pools, upsampling and copies take bytes.
struct Operands {
  std::vector<Tensor> inputs;
  Tensor output;
  DevicePointer<const float> weights;  // Of an Add that has them: [inputs][channels].
  DevicePointer<int> overflow;         // Optional: set to 1 if an fp16 result is not finite.
};

Launch launch_of(const Activate& op, const Operands& operands);
Launch launch_of(const NormalizeChannels& op, const Operands& operands);
Launch launch_of(const Pool& op, const Operands& operands);
Launch launch_of(const GlobalMean& op, const Operands& operands);
Launch launch_of(const ChannelMax& op, const Operands& operands);
Launch launch_of(const Copy& op, const Operands& operands);
Launch launch_of(const Multiply& op, const Operands& operands);
Launch launch_of(const Upsample& op, const Operands& operands);
Launch launch_of(const Reorg& op, const Operands& operands);
Launch launch_of(const Softmax& op, const Operands& operands);
Launch launch_of(const ActivateHead& op, const Operands& operands);

// A copy from fp16 to bytes of `type`.
Launch quantize(const Operands& operands, ValueType type);

// A sum of many inputs takes several kernels, in this order.
std::vector<Launch> launches_of(const Add& op, const Operands& operands);

// What a convolution's own epilogue could not do, in place on the output:
// final_activation(activation(output + bias) + residual). `weights` is the bias, in whole runs, and the one
// input is the residual; both are optional.
Launch apply_epilogue(const Convolution& op, const Operands& operands);

// Several max pools of one input in one kernel, each by rows and then by columns.
inline constexpr int kMaxSppLevels = 4;
bool suits_spp(const Pool& op, Shape input, Shape output, const DeviceProperties& device);
Launch pool_spp(const Tensor& input, std::span<const Window> windows, std::span<const Tensor> outputs);

}  // namespace duskdet::cuda
