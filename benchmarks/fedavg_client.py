"""The Client API script of the FedAvg job: it loads the weights into a module and sends them back."""

import importlib
import json
import sys
from pathlib import Path

import nvflare.client as flare
import torch


def build_module(shapes: dict[str, list[int]]) -> torch.nn.Module:
    root = torch.nn.Module()
    for name, shape in shapes.items():
        *path, leaf = name.split(".")
        module = root
        for child_name in path:
            if not hasattr(module, child_name):
                module.add_module(child_name, torch.nn.Module())
            module = module.get_submodule(child_name)
        module.register_parameter(leaf, torch.nn.Parameter(torch.empty(shape)))
    return root


def main(directory: Path) -> None:
    plan = json.loads((directory / "plan.json").read_text())
    for name in plan["imports"]:
        importlib.import_module(name)
    module, wire_dtype = build_module(plan["shapes"]), getattr(torch, plan["dtype"])
    flare.init()
    while flare.is_running():
        received = flare.receive()
        (directory / "received" / f"{received.current_round + 1}.{flare.get_site_name()}").touch()
        module.load_state_dict(received.params)
        weights = {name: tensor.to(wire_dtype) for name, tensor in module.state_dict().items()}
        flare.send(flare.FLModel(params=weights, meta={"NUM_STEPS_CURRENT_ROUND": 1}))
        del received, weights  # Free them before the next round's weights arrive.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
