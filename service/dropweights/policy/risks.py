"""The risks that a target asks to limit, and what it takes to prove each."""

from collections.abc import Iterator, Mapping, Sequence

from dropweights.release.manifest import Target
from dropweights.tasks.base import Outcomes
from dropweights.uncertainty.cases import Cases
from dropweights.uncertainty.measures import Flags, Indices
from dropweights.uncertainty.risk_control import Risk, cases_needed


def population(target: Target, outcomes: Outcomes, cases: Cases, eligible: Flags) -> Indices:
    """One case per group, thinned to the prevalences that the target states."""
    present = outcomes.present
    strata = [(present[k], share) for k, share in sorted(target.prevalence.items()) if k in present]
    return cases.thin(cases.draw(outcomes.known & eligible), strata)


def risks_of(
    target: Target, finding: str | None, outcomes: Outcomes, cases: Cases, eligible: Flags
) -> list[Risk]:
    """One question's selective risk, and then the miss cap of each class that has one."""
    counted, present = outcomes.known & eligible, outcomes.present
    everyone = population(target, outcomes, cases, eligible)
    return [Risk("selective", finding, target.alpha, outcomes.wrong, everyone)] + [
        Risk("miss", name, cap, ~outcomes.gives[name], cases.draw(counted & members))
        for name, members in present.items()
        if (cap := target.miss_cap(name))
    ]


def patients_needed(target: Target, classes: Sequence[str]) -> dict[str | None, int]:
    """The fewest error-free cases that could certify: under None in all, and of each class."""
    rates: dict[str | None, float] = {None: target.alpha}
    for name in classes:
        sensitivity = target.sensitivity.get(name)
        if limits := [it for it in (target.miss_cap(name), sensitivity and 1 - sensitivity) if it]:
            rates[name] = min(limits)
    return {name: cases_needed(rate, target.delta) for name, rate in rates.items()}


def too_few(target: Target, patients: int, by_class: Mapping[str, int]) -> Iterator[str]:
    """A sentence for each limit that so many certifying patients could never prove."""
    for name, needed in patients_needed(target, list(by_class)).items():
        if name is None and patients < needed:
            yield (
                f"An error limit of {100 * target.alpha:g}% needs at least {needed} patients to "
                f"calibrate, and there are {patients}."
            )
        elif name is not None and by_class[name] < needed:
            yield (
                f"The class {name!r} needs at least {needed} patients to calibrate, and has "
                f"{by_class[name]}; {remedy(target, name)}."
            )


def remedy(target: Target, name: str) -> str:
    """For a class with too few patients."""
    if name in target.sensitivity:
        return "add patients, or ask for a lower sensitivity"
    return (
        f"add patients, or waive its miss cap with --miss-cap {name}=none "
        f'(in a recipe or in Python, set it to "none" in miss_caps)'
    )


def shortfall(risks: Sequence[Risk], accepted: Flags, target: Target) -> str:
    """Which risks fail when these images are accepted, and whether more cases could help."""
    faults = []
    for risk in (it for it in risks if not it.holds(accepted, target.delta)):
        errors, count = risk.count(accepted)
        kind = "accepted" if risk.kind == "selective" else risk.of
        least = cases_needed(risk.limit, target.delta)
        if errors <= risk.limit * count:
            needs = f"{cases_needed(risk.limit, target.delta, errors)} cases"
        else:
            needs = "fewer errors" + f" and at least {least} cases" * (count < least)
        faults.append(
            f"{errors} error{'s' * (errors != 1)} in {count} {kind} cases, "
            f"where a limit of {100 * risk.limit:g}% needs {needs}"
        )
    return f"the strictest threshold left {', and '.join(faults)}"
