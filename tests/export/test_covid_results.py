import numpy as np

from benchmarks.covid import RATES, REPEATS, SHORTCUT, frozen_recipe, report
from dropweights_export.recipes.schema import Augmentation, load_recipe


def test_the_heads_sit_on_the_chest_backbone_frozen_and_cached():
    recipe, chest = frozen_recipe(), load_recipe("chest-xray")
    assert recipe.backbone == chest.backbone.model_copy(update={"frozen": "all"})
    assert (recipe.augmentation, recipe.split) == (Augmentation(), chest.split)


def test_each_row_reads_its_own_member():
    """Only rate 0.3 is right."""
    truth = np.arange(40) % 4
    rng = np.random.default_rng(0)
    samples = rng.dirichlet(np.ones(4), (40, REPEATS * len(RATES), 50)) * 0.4
    for member, rate in enumerate(RATES * REPEATS):
        samples[np.arange(40), member, :, (truth + (rate != 0.3)) % 4] += 0.6
    lines = list(report(samples, truth, covid=1))
    accuracy = {line.split(" | ")[0]: line.split(" | ")[1] for line in lines if "T=" in line}
    assert len(accuracy) == 10
    for name, cell in accuracy.items():
        assert cell.startswith("1.000" if "Rate 0.3" in name else "0.000"), name
    assert f"\n{SHORTCUT}" in lines
