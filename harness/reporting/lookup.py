"""Finding the stored results that a user names, in a form in which they can be compared."""

from collections.abc import Mapping, Sequence

from harness.errors import UserError, first_few, unknown_name
from harness.results import Row

SHORTEST_ID = 6


def by_id(start: str, rows: Sequence[Row]) -> list[Row]:
    """The run whose id starts with `start`, as a list of one or none."""
    found = [row for row in rows if len(start) >= SHORTEST_ID and row.run_id.startswith(start)]
    if len(found) > 1:
        raise UserError(
            f"Several runs start with {start}: {first_few([row.run_id for row in found])}."
        )
    return found


def named(name: str, rows: Sequence[Row]) -> list[Row]:
    """A recipe's rows, or a run with the other folds of its cross-validation."""
    if recipe := [row for row in rows if row.name == name]:
        return recipe
    if not (found := by_id(name, rows)) or not (run := found[0]).fold:
        return found
    same = run.name, run.method, run.seed, run.league
    return [row for row in rows if (row.name, row.method, row.seed, row.league) == same]


def benchmark_of(names: Sequence[str], results: Mapping[str, Sequence[Row]]) -> str:
    """The one benchmark that has results for all these names."""
    everything = [row for rows in results.values() for row in rows]
    for name in names:
        if not named(name, everything):
            raise unknown_name("recipe, run or file", name, {row.name for row in everything})
    having = [key for key, rows in results.items() if all(named(name, rows) for name in names)]
    if len(having) > 1:
        raise UserError(f"These could be from {first_few(having)}. Choose with --benchmark.")
    if names and not having:
        raise unlike(names)
    return next(iter(having), "")


def comparable(names: Sequence[str], rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Each name's rows from one league, chosen so that they can be compared.

    The first choice is the latest held-out league that has every name. Next come held-out leagues
    that differ only in their data, and last a league of the published protocol.
    """
    own = {name: named(name, rows) for name in names}
    leagues = sorted(dict.fromkeys(row.league for row in rows), key=lambda league: league.protocol)
    held_out = [league for league in leagues if league.protocol == "held-out"]
    choices = [[league] for league in held_out]
    choices += [[b for b in held_out if b._replace(data=a.data) == a] for a in held_out]
    for allowed in choices + [[league] for league in leagues[len(held_out) :]]:
        found = {name: [row for row in own[name] if row.league in allowed] for name in names}
        if all(found.values()):
            return {n: [row for row in r if row.league == r[0].league] for n, r in found.items()}
    raise unlike(names)


def by_seed(name: str, rows: Sequence[Row]) -> list[list[Row]]:
    """The rows by seed and then by fold, for the seeds that have every fold."""
    count = rows[0].league.folds or 1
    seeds: dict[int, dict[int, Row]] = {}
    for row in rows:
        seeds.setdefault(row.seed, {}).setdefault(row.fold[0] if row.fold else 0, row)
    whole = [[folds[k] for k in sorted(folds)] for folds in seeds.values() if len(folds) == count]
    if not whole:
        raise UserError(f"{name} has results for only some of its {count} folds.")
    return whole


def unlike(names: Sequence[str]) -> UserError:
    """The error for results that can't be compared."""
    return UserError(
        f"{first_few(names)} were not scored on the same images under the same protocol, so their "
        "difference would mean nothing."
    )
