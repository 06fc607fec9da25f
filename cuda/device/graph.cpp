#include "device/graph.h"

#include "core/errors.h"
#include "core/overloaded.h"
#include "runtime/timing.h"

namespace duskdet::cuda {
namespace {

using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to, bool overlapping) {
  cudaGraphEdgeData edge{};
  if (overlapping) {
    edge.from_port = cudaGraphKernelNodePortProgrammatic;
    edge.type = cudaGraphDependencyTypeProgrammatic;
  }
#if CUDART_VERSION >= 13000
  check(cudaGraphAddDependencies(graph, &from, &to, &edge, 1), "link a CUDA graph");
#else
  check(cudaGraphAddDependencies_v2(graph, &from, &to, &edge, 1), "link a CUDA graph");
#endif
}

// Empty if another thread broke the capture.
OwnedGraph capture(cudaStream_t stream, const LibraryCall& call) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a CUDA graph");
  std::exception_ptr thrown;
  try {
    call(stream);
  } catch (...) {
    thrown = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  OwnedGraph graph(captured);
  if (status == cudaErrorStreamCaptureInvalidated) {
    cudaGetLastError();
    return {};
  }
  if (thrown) std::rethrow_exception(thrown);
  check(status, "end a CUDA graph");
  return graph;
}

}  // namespace

void enqueue(const Context& context, const Work& work) {
  std::visit(Overloaded{[&](const Launch& launch) { launch.enqueue(context.stream()); },
                        [&](const LibraryCall& call) { call(context.stream()); }},
             work);
}

ExecutableGraph::ExecutableGraph(const Context& context, cudaGraph_t graph) : owner_(&context) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0), "prepare a CUDA graph");
  graph_.reset(executable);
}

void ExecutableGraph::launch(const Context& context) const {
  context.require_same(owner_);
  check(cudaGraphLaunch(graph_.get(), context.stream()), "launch a CUDA graph");
}

GraphBuilder::GraphBuilder(const Context& context) : context_(context) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "create a CUDA graph");
  graph_.reset(graph);
}

int GraphBuilder::add(const Work& work, std::span<const int> after, bool may_overlap) {
  const auto* launch = std::get_if<Launch>(&work);
  const DeviceProperties& device = context_.properties();
  const cudaGraphNode_t node = launch ? launch->inflated(device.shared_inflation).add_to(graph_.get())
                                      : add_captured(std::get<LibraryCall>(work));
  bool overlapping = may_overlap && device.capability >= kHopper && launch && launch->can_start_early();
  for (const int earlier : after) overlapping = overlapping && nodes_[earlier].is_kernel;
  for (const int earlier : after) add_edge(graph_.get(), nodes_[earlier].handle, node, overlapping);
  nodes_.push_back({node, launch != nullptr});
  return static_cast<int>(nodes_.size()) - 1;
}

int GraphBuilder::append(const Work& work, bool may_overlap) {
  const int last = static_cast<int>(nodes_.size()) - 1;
  return add(work, std::span(&last, last < 0 ? 0 : 1), may_overlap);
}

cudaGraphNode_t GraphBuilder::add_captured(const LibraryCall& call) {
  constexpr int kAttempts = 100;
  // Not the context's stream: another thread may be asking that one to wait for an image.
  const Stream stream = make_stream();
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const OwnedGraph child = capture(stream.get(), call);
    if (!child) continue;
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddChildGraphNode(&node, graph_.get(), nullptr, 0, child.get()), "extend a CUDA graph");
    return node;
  }
  throw DeviceError("cannot record a CUDA graph while another thread keeps waiting for the whole GPU.");
}

double time_graph(const Context& context, const ExecutableGraph& graph, int repeats) {
  std::vector<Event> marks;
  for (int i = 0; i <= repeats; ++i) marks.push_back(make_event(cudaEventDefault));
  // The run before the first mark warms up, and gives the host a head start.
  for (const Event& mark : marks) {
    graph.launch(context);
    check(cudaEventRecord(mark.get(), context.stream()), "time the GPU");
  }
  context.synchronize();
  std::vector<double> samples;
  for (int i = 0; i < repeats; ++i) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, marks[i].get(), marks[i + 1].get()), "time the GPU");
    samples.push_back(milliseconds / 1e3);
  }
  return median(samples);
}

}  // namespace duskdet::cuda
