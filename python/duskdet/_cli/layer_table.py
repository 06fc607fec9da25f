"""The table of a network's layers, which `info` and `detector test` print."""

from duskdet import _core
from duskdet._io.terminal import printable


def layer_table(model: _core.Model, width: int, height: int) -> str:
    shapes, flops = model.layer_shapes(width, height), model.layer_flops(width, height)
    parameters, layers = model.layer_parameters(), model.layers
    detail_width = max(len(layer.detail) for layer in layers)
    output = "output (W x H x C)"
    lines = [f"layer {'kind':15} {'':{detail_width}} {output:>20} {'parameters':>11} {'BFLOPs':>8}"]
    for index, layer in enumerate(layers):
        channels, rows, columns = shapes[index]
        output = f"{columns} x {rows:>4} x {channels:>4}"
        line = f"{index:5} {layer.kind:15} {layer.detail:{detail_width}} {output:>20}"
        cost = (
            f" {parameters[index]:11,} {flops[index] / 1e9:8.3f}" if parameters[index] or flops[index] else ""
        )
        lines.append(line + cost)
    lines.append(
        f"Input {width} x {height} x {model.channels}, {model.classes} classes, "
        f"{sum(parameters):,} parameters, {sum(flops) / 1e9:.3f} BFLOPs"
    )
    return printable("\n".join(lines))
