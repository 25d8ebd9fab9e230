"""The built-in roles for a run with no model. They compose the task's atoms, and judge from what is on record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product

from ...benchmarks import Atoms, Axis, InputError, Program, Recipe
from ...knowledge import Node, Review
from .builtin import Correction, Correctness, Crossover, Originality, Proposer
from .context import Context

_DRAWS = 40  # at each distance from the parent, before looking further away


def _atoms(context: Context) -> Atoms:
    if context.task.atoms is None:
        raise InputError(f"Task {context.task.name!r} has no atoms, so it needs a model. Name one with --model.")
    return context.task.atoms


def _recipe_of(node: Node, atoms: Atoms) -> Recipe:
    """A node's recipe; for code that has none, the atoms that its text names most often."""
    text = f"{node.summary_md} {node.code_content}".lower()
    return node.recipe or {
        axis.name: max(axis.atoms, key=lambda atom: text.count(atom.name.lower())).name for axis in atoms.axes
    }


def _changed(context: Context, recipe: Recipe, axes: Sequence[Axis], changes: int) -> Recipe:
    chosen = context.rng.sample(axes, min(changes, len(axes)))
    return recipe | {axis.name: context.rng.choice(axis.atoms).name for axis in chosen}


def _near(context: Context, recipe: Recipe, preferred: Sequence[Axis], changes: int) -> Iterable[Recipe]:
    """Recipes that differ along the preferred axes, and then ever further away."""
    axes = _atoms(context).axes
    for some_axes, count in [(preferred, changes), *((axes, count) for count in range(1, len(axes) + 1))]:
        yield from (_changed(context, recipe, some_axes, count) for _ in range(_DRAWS))


def _first_untried(context: Context, recipes: Iterable[Recipe]) -> Program:
    """If every one was tried, the last: the duplicate check then says so."""
    recipe: Recipe = {}
    for recipe in recipes:
        if context.ledger.standings.with_recipe(recipe) is None:
            break
    program = _atoms(context).compose(recipe)
    foreign = [str(parent.id) for parent in context.parents if not parent.recipe]
    note = (
        f"\n\nRules cannot edit free-form code: this is built from atoms, and has no code of node {foreign[0]}."
        if foreign
        else ""
    )
    return replace(program, recipe=recipe, summary=program.summary + note)


class RuleProposer(Proposer):
    def propose(self, context: Context) -> Program:
        atoms = _atoms(context)
        usual = {axis.name: axis.atoms[0].name for axis in atoms.axes}
        recipe = _recipe_of(context.parents[0], atoms) if context.parents else usual
        return _first_untried(context, _near(context, recipe, [axis for axis in atoms.axes if not axis.tuning], 2))


class RuleCorrection(Correction):
    def propose(self, context: Context) -> Program:
        atoms, [parent] = _atoms(context), context.parents
        recipe = _recipe_of(parent, atoms)
        nearby = _near(context, recipe, [axis for axis in atoms.axes if axis.tuning], 1)
        return _first_untried(context, [recipe, *nearby])


class RuleCrossover(Crossover):
    async def choose(self, context: Context) -> list[Node]:
        def distance(pair: tuple[Node, Node]) -> int:
            first, second = (_recipe_of(node, _atoms(context)) for node in pair)
            return len(first.items() - second.items())

        return list(max(combinations(context.parents, 2), key=distance))

    def propose(self, context: Context) -> Program:
        recipes = [_recipe_of(parent, _atoms(context)) for parent in context.parents]
        blends = [{axis: context.rng.choice(recipes)[axis] for axis in recipes[0]} for _ in range(_DRAWS)]
        return _first_untried(context, [*blends, *_near(context, blends[0], _atoms(context).axes, 1)])


class RuleCorrectness(Correctness):
    def review(self, context: Context) -> Review:
        if findings := context.node.findings:
            return Review(score=1, text="\n\n".join(f"Failed `{item.check}`: {item.message}" for item in findings))
        return Review(score=4, text="It passed every gate. Rules do not check the mathematics against the code.")


class RuleOriginality(Originality):
    def review(self, context: Context) -> Review:
        atoms, recipe = context.task.atoms, context.node.recipe
        if not atoms or not recipe:
            return Review(score=3, text="Rules can judge only combinations of the task's atoms, and this is none.")
        if papers := [id for id, choices in atoms.published.items() if choices.items() <= recipe.items()]:
            return Review(score=2, text=f"This combination is published: {', '.join(papers)}.", citations=papers)
        choices = [[atom.name for atom in axis.atoms] if axis.tuning else [recipe[axis.name]] for axis in atoms.axes]
        tunings = [dict(zip((axis.name for axis in atoms.axes), names, strict=True)) for names in product(*choices)]
        for parent in context.parents:
            if parent.recipe in tunings and (score := parent.marks.get(self.name)):
                return Review(score=score, text=f"It tunes the combination of node {parent.id}, and keeps its score.")
        same_idea = [id for tuning in tunings if (id := context.ledger.standings.with_recipe(tuning)) is not None]
        if earlier := [id for id in same_idea if id < context.node.id]:
            return Review(score=3, text=f"Node {min(earlier)} has this combination, tuned otherwise.")
        used = [atom for axis in atoms.axes for atom in axis.atoms if atom.name == recipe[axis.name]]
        sources = sorted({source for atom in used for source in atom.sources})
        text = "No listed paper or earlier node has this combination. Each of its atoms is known."
        return Review(score=4, text=text, citations=sources)
