"""Decides which recipe a file needs, and never guesses."""

import difflib
from collections.abc import Mapping

from checkpoints_convert import zoo
from checkpoints_convert.mapping import Mismatch, Tensors, listing
from checkpoints_convert.matching import Match, match
from checkpoints_convert.recipes import NORMALIZATIONS, RECIPES, Recipe
from jaxrobust.errors import InputError

_OWN_MODEL = "Name its RobustBench entry, or import it with a module of your own: see docs/importing.md."


def named(name: str) -> dict[str, Recipe]:
    """The recipes that `name` can mean. A RobustBench name may stand for several entries."""
    found = {name: RECIPES[name]} if name in RECIPES else zoo.named(name)
    if found:
        return found
    known = {*RECIPES, *(full.rpartition("/")[2] for full in zoo.entries())}
    near = difflib.get_close_matches(name, sorted(known), cutoff=0.75)
    raise InputError(
        f"Unknown recipe {name!r}. {f'Did you mean {near[0]}? ' if near else ''}Choose from "
        f"{', '.join(RECIPES)}, or one of the RobustBench models that docs/importing.md describes."
    )


def choose(source: str, tensors: Tensors, asked: Mapping[str, Recipe]) -> tuple[str, Recipe, Match]:
    """The one recipe among `asked` that fits; with none asked for, the one that the tensors settle."""
    recipes = asked or RECIPES
    fits, failures = _try_each(recipes, tensors)
    settled = [name for name in fits if asked or name in marked(tensors)]
    if len({recipes[name] for name in settled}) == 1:
        return settled[0], recipes[settled[0]], fits[settled[0]]
    if fits:
        raise InputError(
            f"{source} does not say how its network is wired or how its input is normalised. Name the recipe "
            f"(--recipe=NAME) of the code that trained it. These fit its tensors:\n{_table(recipes, fits)}"
        )
    if not asked:
        raise InputError(f"No recipe fits the tensors of {source} ({listing(tensors)}). {_OWN_MODEL}")
    name = min(failures, key=lambda name: failures[name].count)
    fits, _ = _try_each(RECIPES, tensors)
    remedy = f"These fit its tensors:\n{_table(RECIPES, fits)}" if fits else f"Nor does another. {_OWN_MODEL}"
    raise InputError(f"The recipe {name} does not fit {source}: {failures[name]}. {remedy}")


def marked(tensors: Tensors) -> list[str]:
    """The recipes whose code base has left its mark among the tensors."""
    markers = {name: recipe.marker for name, recipe in RECIPES.items() if recipe.marker}
    return [name for name, marker in markers.items() if any(key.endswith(marker) for key in tensors)]


def _try_each(recipes: Mapping[str, Recipe], tensors: Tensors) -> tuple[dict[str, Match], dict[str, Mismatch]]:
    fits, failures = {}, {}
    for name, recipe in recipes.items():
        try:
            fits[name] = match(recipe, tensors)
        except Mismatch as failure:
            failures[name] = failure
    return fits, failures


def _table(recipes: Mapping[str, Recipe], fits: Mapping[str, Match]) -> str:
    def row(name: str) -> str:
        recipe, found = recipes[name], fits[name]
        facts = [found.layout.summary, found.stored or NORMALIZATIONS[recipe.normalization]]
        facts += ["clips its input"] * recipe.clamp
        facts += [f"{recipe.preprocessing.size}-pixel crop"] if recipe.preprocessing else []
        return f"  {name:<{max(map(len, fits))}}  {'; '.join(map(str, facts))}"

    return "\n".join(map(row, fits))
