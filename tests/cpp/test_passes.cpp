// What each pass makes of a small network. The results' numbers are checked in test_networks.cpp.
#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "engine/engine.h"
#include "passes/group.h"
#include "random_model.h"

namespace duskdet::testing {
namespace {

using Ids = std::vector<ValueId>;

std::string conv(int filters, std::string_view keys = "") {
  return text("[convolutional]\nfilters=", filters, "\nsize=1\n", keys, "\nactivation=linear\n");
}
std::string route(std::string_view layers) { return text("[route]\nlayers=", layers, "\n"); }
const std::string kShortcut = "[shortcut]\nfrom=-2\nactivation=relu\n";

darknet::Model parse(const std::string& layers) {
  return darknet::parse_model("[net]\nwidth=8\nheight=8\nchannels=8\n" + layers, "test.cfg");
}

// The last layer is an output, besides those in `also`.
Schedule schedule_of(const darknet::Model& model, std::vector<int> also = {}, ValueType type = {}) {
  also.push_back(static_cast<int>(model.layers.size()) - 1);
  const FoldedModel folded = fold_for_inference(model, random_values(model, 0));
  return select_for_inference(folded.graph, model.input, values_of_layers(model, also), type);
}

std::string ops_of(const Schedule& schedule) {
  std::string names;
  for (const Node& node : std::span(schedule.nodes).subspan(1))
    names += text(names.empty() ? "" : " ", name_of(node.op));
  return names;
}

std::string fused_ops(const std::string& layers, const std::vector<int>& outputs = {}) {
  Schedule schedule = schedule_of(parse(layers), outputs);
  fuse_epilogues(schedule);
  return ops_of(schedule);
}

enum class Kind { kAlone, kTogether };

Group<Kind> alone(const NodeMatcher&, ValueId id) { return {.nodes = {id}}; }

Group<Kind> longest_chain(const NodeMatcher& matcher, ValueId id) {
  Group<Kind> group{Kind::kTogether, {id}};
  while (matcher.op_of<Convolution>(id = matcher.sole_reader(id))) group.nodes.push_back(id);
  return group;
}

ArenaPlan arena_of(Schedule& schedule, Group<Kind> (*match)(const NodeMatcher&, ValueId) = alone) {
  const std::vector<Placement> placements = alias_channels(schedule, 8);
  std::vector<Access> steps;
  for (const Group<Kind>& group : group_ops<Kind>(schedule, match)) steps.push_back(group.access);
  return plan_arena(schedule, placements, steps);
}

TEST_CASE("batch norm is folded into its convolution's weights and bias") {
  const darknet::Model model = parse(conv(4, "batch_normalize=1"));
  const ParameterValues values = random_values(model, 0);
  const auto norm = std::get<BatchNorm>(model.graph.nodes[2].op);
  const ParameterId weights = std::get<Convolution>(model.graph.nodes[1].op).weights;
  const FoldedModel folded = fold_for_inference(model, values);
  const Schedule schedule = schedule_of(model);
  REQUIRE(ops_of(schedule) == "Convolution");
  const auto op = std::get<Convolution>(schedule.nodes[1].op);
  for (int f = 0; f < 4; ++f) {
    const float factor = values[norm.scale][f] / std::sqrt(values[norm.variance][f] + kBatchNormEpsilon);
    CHECK(folded.values[op.weights][f * 8 + 5] == doctest::Approx(factor * values[weights][f * 8 + 5]));
    CHECK(folded.values[*op.bias][f] ==
          doctest::Approx(values[norm.bias][f] - factor * values[norm.mean][f]));
  }
}

TEST_CASE("a batch norm on its own becomes a depthwise convolution") {
  const Schedule schedule = schedule_of(parse("[maxpool]\nsize=2\n[batchnorm]\n"));
  REQUIRE(ops_of(schedule) == "Pool Convolution");
  CHECK(std::get<Convolution>(schedule.nodes[2].op).groups == 8);
}

TEST_CASE("a schedule leaves out identities and what no output needs") {
  CHECK(ops_of(schedule_of(parse(conv(8) + conv(8) + route("0") + "[dropout]\n[upsample]\nstride=1\n"))) ==
        "Convolution");
}

TEST_CASE("sums and activations move into a convolution's epilogue") {
  Schedule schedule = schedule_of(parse(conv(8) + conv(8) + kShortcut));
  fuse_epilogues(schedule);
  REQUIRE(ops_of(schedule) == "Convolution Convolution");
  CHECK(schedule.nodes[2].inputs == Ids{1, 1});
  CHECK(std::get<Convolution>(schedule.nodes[2].op).final_activation == Activation::kRelu);
  CHECK(fused_ops(conv(8) + "[activation]\nactivation=mish\n") == "Convolution");
}

TEST_CASE("an epilogue hides no value that something else reads") {
  CHECK(fused_ops(conv(8) + conv(8) + kShortcut, {1}) == "Convolution Convolution Add");
  CHECK(fused_ops(conv(8) + "[activation]\nactivation=mish\n", {0}) == "Convolution Activate");
  CHECK(fused_ops(conv(16) + conv(8) + kShortcut) == "Convolution Convolution Add");
}

TEST_CASE("concatenation and slicing become views") {
  Schedule schedule =
      schedule_of(parse(conv(16) + conv(8) + route("0,1") + route("-1\ngroups=3\ngroup_id=1")));
  const std::vector<Placement> placements = alias_channels(schedule, 8);
  REQUIRE(ops_of(schedule) == "Convolution Convolution Concat Slice");
  const int offsets[] = {0, 16, 0, 8};
  for (ValueId id = 1; id <= 4; ++id) {
    CHECK(placements[id].owner == 3);
    CHECK(placements[id].offset == offsets[id - 1]);
    CHECK(placements[id].stride == 24);
  }
}

TEST_CASE("a part is copied only where a view will not do") {
  const auto copies = [](const std::string& layers) {
    Schedule schedule = schedule_of(parse(layers));
    alias_channels(schedule, 8);
    return std::ranges::count_if(schedule.nodes, [](const Node& node) { return name_of(node.op) == "Copy"; });
  };
  CHECK(copies(conv(8) + conv(5) + route("0,1")) == 0);  // Only the last part is ragged.
  CHECK(copies(conv(5) + conv(8) + route("0,1")) == 2);
  CHECK(copies(conv(8) + route("0,0")) == 1);
  CHECK(copies(conv(8) + route("-1\ngroups=2\ngroup_id=1")) == 1);
}

TEST_CASE("values of different types or scales never share a buffer") {
  for (const ValueType other : {ValueType{ElementType::kFp16}, ValueType{.scale = 0.5f}}) {
    Schedule schedule = schedule_of(parse(conv(8) + conv(8) + route("0,1")));
    schedule.types[1] = other;
    fuse_epilogues(schedule);
    const std::vector<Placement> placements = alias_channels(schedule, 8);
    REQUIRE(ops_of(schedule) == "Convolution Convolution Copy Concat");
    CHECK(schedule.types[1] == other);
    for (std::size_t id = 0; id < placements.size(); ++id)
      CHECK(schedule.types[id] == schedule.types[placements[id].owner]);
  }
}

TEST_CASE("a chain runs at its last node's turn, and touches only its ends") {
  const Schedule schedule =
      schedule_of(parse(conv(8) + conv(8) + route("0") + conv(8) + route("1") + conv(8) + route("3,5")));
  const auto groups = group_ops<Kind>(schedule, longest_chain);
  REQUIRE(groups.size() == 3);
  CHECK(groups[0].nodes == Ids{1});
  CHECK(groups[1].nodes == Ids{3});
  CHECK(groups[2].nodes == Ids{2, 4});
  CHECK(groups[2].access.reads == Ids{1});
  CHECK(groups[2].access.writes == Ids{4});
}

TEST_CASE("siblings run at the first one's turn, and write all their values") {
  const Schedule schedule =
      schedule_of(parse(conv(8) + conv(8) + conv(8) + route("0") + conv(8) + route("2,4")));
  const auto groups = group_ops<Kind>(schedule, [](const NodeMatcher& matcher, ValueId id) {
    Group<Kind> group{Kind::kTogether, matcher.free_siblings(id)};
    group.nodes.insert(group.nodes.begin(), id);
    return group;
  });
  REQUIRE(groups.size() == 3);
  CHECK(groups[1].access.reads == Ids{1});
  CHECK(groups[1].access.writes == Ids{2, 4});
  CHECK(groups[2].nodes == Ids{3});
}

TEST_CASE("the arena reuses dead maps, and counts in bytes") {
  std::string layers;
  for (int i = 0; i < 10; ++i) layers += conv(8);
  const darknet::Model model = parse(layers);
  constexpr std::size_t kMap = 8 * 8 * 8;
  Schedule wide = schedule_of(model), narrow = schedule_of(model, {}, {ElementType::kFp16}), mixed = wide,
           chained = wide;
  mixed.types[0].element = ElementType::kBf16;
  // The input, and two maps that take turns.
  CHECK(arena_of(wide).bytes == 3 * kMap * 4);
  CHECK(arena_of(narrow).bytes == 3 * kMap * 2);
  CHECK(arena_of(mixed).bytes == 2 * kMap * 4 + kMap * 2);
  CHECK(arena_of(chained, longest_chain).bytes == 2 * kMap * 4);
}

TEST_CASE("a view's offset in the arena follows its element type") {
  Schedule schedule = schedule_of(parse(conv(16) + conv(8) + route("0,1")), {}, {ElementType::kFp16});
  const ArenaPlan plan = arena_of(schedule);
  CHECK(plan.offsets[2] - plan.offsets[1] == 16 * 2);
}

TEST_CASE("buffers that live at the same time never overlap") {
  Random random(0);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Lifetime> buffers(30);
    for (Lifetime& buffer : buffers) {
      const int first = random.between(0, 20);
      buffer = {static_cast<std::size_t>(random.between(1, 5000)), first, first + random.between(0, 6)};
    }
    const ArenaPlan plan = pack_buffers(buffers);
    for (std::size_t a = 0; a < buffers.size(); ++a) {
      REQUIRE(plan.offsets[a] % kArenaAlignment == 0);
      REQUIRE(plan.offsets[a] + buffers[a].bytes <= plan.bytes);
      for (std::size_t b = 0; b < a; ++b) {
        const bool together = buffers[a].first <= buffers[b].last && buffers[b].first <= buffers[a].last;
        const bool overlap = plan.offsets[a] < plan.offsets[b] + buffers[b].bytes &&
                             plan.offsets[b] < plan.offsets[a] + buffers[a].bytes;
        REQUIRE_FALSE((together && overlap));
      }
    }
  }
}

}  // namespace
}  // namespace duskdet::testing
