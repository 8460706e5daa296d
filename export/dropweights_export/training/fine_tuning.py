"""Starting a run from the weights of another."""

from pathlib import Path

from torch import nn

from dropweights.datasets.names import fold
from dropweights.errors import InputError
from dropweights_export.nn.networks import Ensemble
from dropweights_export.training.run import RECORD, Run, best_ensemble, read_run


def inherit_weights(ensemble: Ensemble, child: Run, parent: Path) -> None:
    """Load the best weights of the run in `parent`. A class that it lacks starts afresh."""
    run = read_run(parent)
    if run.fitted_hashes != child.inherited:
        raise InputError(
            f"{parent} is no longer the run that this one began from; choose a new --out"
        )
    trained, known = best_ensemble(parent, run), [fold(name) for name in run.classes]
    try:
        for old, new in zip(_output_layers(trained), _output_layers(ensemble), strict=True):
            for name, fresh in new.named_parameters():
                rows, learnt = fresh.detach().clone(), old.get_parameter(name).detach()
                for row, label in enumerate(map(fold, child.classes)):
                    if label in known:
                        rows[row] = learnt[known.index(label)]
                setattr(old, name, nn.Parameter(rows))
        ensemble.load_state_dict(trained.state_dict())
    except (RuntimeError, ValueError):
        raise InputError(
            f"the run {parent} has a different network from this recipe's; give the recipe the "
            f"same [backbone], [network] and input channels, or use {parent / RECORD} as the recipe"
        ) from None


def _output_layers(ensemble: Ensemble) -> list[nn.Module]:
    """Each member's last layer with weights, which has a row per class."""
    return [
        [it for it in member.modules() if list(it.parameters(recurse=False))][-1]
        for member in ensemble.members
    ]
