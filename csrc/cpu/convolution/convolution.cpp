#include "cpu/convolution/convolution.h"

#include "cpu/convolution/chain.h"
#include "cpu/convolution/winograd.h"

namespace duskdet::cpu {

void convolve(const PackedConvolution& op, HostView<const float> input, HostView<float> output,
              Workspace& workspace) {
  if (op.filters.layout.is_winograd()) {
    convolve_winograd(op, input, output, false, workspace);
  } else if (prefers_chain(op.window, op.filters.layout, output.shape)) {
    Chain({{op, output.shape}}, input, output, workspace).run();
  } else {
    convolve_direct(op, input, output, workspace);
  }
}

}  // namespace duskdet::cpu
