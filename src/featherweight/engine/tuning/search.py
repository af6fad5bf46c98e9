"""The order in which candidates are tried."""

from __future__ import annotations

import math
from dataclasses import replace

from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.extras import how_to_add
from featherweight.engine.core.graph import INTEGER_MODES, Graph, Mode
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.tuition import NotTrainable
from featherweight.engine.tuning.choose_cuts import CutOptions, offer_cuts, try_cuts, try_milder_cut
from featherweight.engine.tuning.choose_methods import choose_methods
from featherweight.engine.tuning.choose_resolution import try_resolutions
from featherweight.engine.tuning.choose_rewrites import choose_rewrites
from featherweight.engine.tuning.clock import Clock
from featherweight.engine.tuning.deeper_cuts import distil_deeper_cuts, is_time_to_distil
from featherweight.engine.tuning.ladder import Rung, build_ladder, climb, safest_for_free
from featherweight.engine.tuning.layer_times import layer_times
from featherweight.engine.tuning.policies import POLICIES
from featherweight.engine.tuning.policies.attempts import Attempts
from featherweight.engine.tuning.repeatability import doubt_about_outputs
from featherweight.engine.tuning.sensitivity import Harms, measure_harms
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.timing import TIMING_NOISE
from featherweight.engine.tuning.workbench import Candidate, Workbench

# What the other of time and size counts for, as a tie-break.
_MINOR = 0.02
# Static ranges clip what calibration never saw, so each dB that they lose must buy this much speed.
_SPEED_PER_DB = 0.01
_BEYOND_REWRITES = 2
# A microsecond in each of a few layers is 3% of this.
_BRIEF_MS = 0.15
# With this many weights the methods take far longer than all else, so they wait until the budget needs them.
_HUGE = 250_000_000


class Search:
    def __init__(self, bench: Workbench, space: Space) -> None:
        self._bench, self._space = bench, space
        self.warnings: list[str] = []
        self.slower: set[str] = set()
        """The layers that were taken off integer kernels because that saved time."""

    def run(self, *, verify_early: bool) -> None:
        """Leaves its result in the workbench. With `verify_early`, an interruption soon has a model to keep."""
        bench = self._bench
        if bench.best and bench.goal.first_pass and self._space.strategy.policy != "conservative":
            return  # a resumed run has its result, unless its policy goes on after a pass
        if doubt := doubt_about_outputs(bench):
            self.warnings.append(doubt.message)
            if doubt.is_hopeless:
                return
        base = choose_rewrites(bench, self._space)
        self._quantize(base, verify_early)
        if self._space.tries_cuts:
            self._cut(self._best_or(base))

    def _best_or(self, recipe: Recipe) -> Recipe:
        """The best at this point of the search. A resumed run has already taken in later trials."""
        bench = self._bench
        return bench.remember("best so far", Recipe, lambda: bench.best.recipe if bench.best else recipe, recipe)

    def _cut(self, recipe: Recipe) -> None:
        bench, distils = self._bench, self._space.distillation != "no"
        try:
            if bench.goal.kind == "speed":
                try_resolutions(bench, recipe)
                recipe = self._best_or(recipe)
            if not (offered := offer_cuts(bench, self._space, recipe)):
                if not recipe.cuts:
                    self.warnings.append("The model has no heads, neurons, channels, tokens or ranks that can be cut.")
                return
            for candidate in (trials := try_cuts(bench, offered)):
                if distils and bench.planner.tutor and is_time_to_distil(bench, offered, candidate, self._deadline):
                    break
            if distils and (warning := self._distil(offered)):
                self.warnings.append(warning)
            if not (bench.best and bench.best.recipe.distilled):
                list(trials)
            try_milder_cut(bench, offered, self._deadline)
        except RuntimeFailure as error:
            self.warnings.append(f"Cuts were given up, since the model does not run with them. {error}")

    @property
    def _deadline(self) -> float:
        return self._bench.progress.deadline if isinstance(self._bench.progress, Clock) else math.inf

    def _distil(self, offered: CutOptions) -> str | None:
        bench = self._bench
        if bench.planner.tutor is None:
            return f"With torch, distillation could allow deeper cuts. {how_to_add('torch')}"
        try:
            return distil_deeper_cuts(bench, bench.planner.tutor, offered, self._deadline)
        except NotTrainable as reason:
            return f"Distillation was left out, since {reason}."
        except InputError as error:  # from a row that nothing had read before
            return f"Distillation was given up. {error}"

    def _quantize(self, base: Recipe, verify_early: bool) -> None:
        bench, policy = self._bench, self._space.strategy.policy
        earlier = [] if bench.journal.keeps_measurements else [candidate.recipe for candidate in bench.scored]
        recipe = self._space.first_recipe(self._graph(base), base)
        if not recipe.changes_layers:
            if base.rewrites:
                bench.verify(bench.build(base, "rewrites only"))
            return
        has_integers = bench.remember("has integers", bool, lambda: bool(bench.planner.plan(recipe).weights), recipe)
        current = bench.build(recipe, "plain int8" if has_integers else "half precision")
        if bench.probe(current) > -float("inf") and bench.goal.wants_speed:
            current = self._without_slow_layers(current)
        is_huge = not policy and sum(layer.parameters for layer in self._graph(base).layers.values()) > _HUGE
        if is_huge or (verify_early and not policy):
            bench.verify(current)
        else:
            bench.record(current)
        if len(earlier) > verify_early:
            # Other calibration rows could tip a choice of methods, which would make every trial a new one.
            refined = bench.build(replace(earlier[-1], rewrites=base.rewrites, layers=current.recipe.layers), "")
        elif is_huge and current.passed and not self._space.tries_cuts:
            refined = current
        else:
            refined = choose_methods(bench, self._space, current)
        if refined is not current:
            refined.description, refined.is_variant = "int8 with the methods kept", True
        if policy:
            POLICIES[policy](Attempts(bench, self._space, refined.recipe))
            return
        static = self._faster_static(refined) if bench.goal.wants_speed else None
        if not any(bench.verify(candidate) for candidate in (static, refined) if candidate):
            self._fall_back(refined)
        if bench.goal.kind == "speed" and not bench.goal.first_pass:
            self._try_single_scales()
        if bench.best and bench.ranking.misses(bench.best) and bench.goal.kind == "size" and bench.goal.min_speedup:
            stored = {name for name in refined.recipe.layers if refined.recipe.mode(name) in INTEGER_MODES}
            self.slower |= stored
            bench.verify(bench.build(refined.recipe.with_modes(dict.fromkeys(stored, "weight_only")), "weights only"))
        if base.rewrites and bench.goal.kind == "speed" and self._may_be_faster_in_float(base):
            bench.verify(bench.build(base, "rewrites only"))

    def _best_if_brief(self) -> Recipe | None:
        best = self._bench.best
        return best.recipe if best and best.timing and best.timing.latency_ms < _BRIEF_MS else None

    def _try_single_scales(self) -> None:
        """A dynamic kernel multiplies each channel's scale by the input's on every call, which a brief model feels."""
        bench = self._bench
        if (recipe := bench.remember("brief best", Recipe | None, self._best_if_brief)) is None:
            return
        layers = self._graph(recipe).layers
        single = {
            name: replace(choice, weights=replace(choice.weights, granularity="tensor"))
            for name, choice in recipe.layers.items()
            if choice.mode == "dynamic" and layers[name].kind == "linear" and not self._space.rule_for(layers[name])
        }
        if single:
            candidate = bench.build(replace(recipe, layers=recipe.layers | single), "one scale for each matrix")
            candidate.is_variant = True
            bench.verify(candidate)

    def _may_be_faster_in_float(self, base: Recipe) -> bool:
        """Rewrites can gain more on a small model than integer kernels, whose conversions cost it much."""
        bench, best = self._bench, self._bench.best
        if best is None or best.timing is None:
            return True
        if best.timing.speedup > _BEYOND_REWRITES:
            return False
        return bench.speedup(bench.in_float(base), over=best) > 1 / TIMING_NOISE

    def _graph(self, recipe: Recipe) -> Graph:
        return self._bench.planner.stage(recipe).model.graph

    def _times(self, candidate: Candidate) -> tuple[dict[str, float], dict[str, float], float]:
        """Each layer's milliseconds in float and in the candidate, and the candidate's total."""
        kind = tuple[dict[str, float], dict[str, float], float]
        return self._bench.remember("layer times", kind, lambda: self._profiled(candidate), candidate.recipe)

    def _profiled(self, candidate: Candidate) -> tuple[dict[str, float], dict[str, float], float]:
        bench, graph = self._bench, self._graph(candidate.recipe)
        in_float = bench.kernels(bench.in_float(candidate.recipe).artifact)
        quantized = in_float if candidate.error else bench.kernels(candidate.artifact)
        total = sum(kernel.milliseconds for kernel in quantized)
        return layer_times(graph, in_float), layer_times(graph, quantized), max(total, 1e-6)

    def _without_slow_layers(self, current: Candidate) -> Candidate:
        """Narrow layers can be slower on integer kernels. With integer weights only, they run as in float."""
        bench, (in_float, quantized, total) = self._bench, self._times(current)
        slow = [x for x in in_float if current.recipe.mode(x) in INTEGER_MODES and quantized[x] > in_float[x]]
        if sum(quantized[name] - in_float[name] for name in slow) < 0.005 * total:
            return current
        candidate = bench.build(
            current.recipe.with_modes(dict.fromkeys(slow, "weight_only")), "int8 where it is faster"
        )
        speedup = bench.speedup(candidate, over=current)
        if speedup < 1:
            bench.record(candidate, f"{speedup:.3f}× the speed, dropped")
            return current
        bench.record(current, f"{1 / speedup:.3f}× the speed of leaving {len(slow)} slow layers out")
        bench.probe(candidate)
        self.slower = set(slow)
        return candidate

    def _faster_static(self, current: Candidate) -> Candidate | None:
        bench, layers = self._bench, self._graph(current.recipe).layers
        names = [name for name, layer in layers.items() if "static" in layer.modes and not self._space.rule_for(layer)]
        modes: dict[str, Mode] = {name: "static" for name in names if current.recipe.mode(name) == "dynamic"}
        if not modes or "static" not in self._space.first_modes or current.error:
            return None
        recipe = current.recipe.with_modes(modes)
        # No observer has been tried on these inputs, whose rare large values usually matter.
        choices = {name: replace(recipe.layers[name], observer="minmax") for name in modes}
        candidate = bench.build(replace(recipe, layers=recipe.layers | choices), "static ranges for matrix products")
        lost, speedup = current.fidelity - bench.probe(candidate), bench.speedup(candidate, over=current)
        if speedup > TIMING_NOISE + _SPEED_PER_DB * lost and speedup > 1:
            return candidate
        bench.record(candidate, f"{speedup:.3f}× the speed, dropped")
        return None

    def _fall_back(self, failed: Candidate) -> None:
        bench, attempts = self._bench, Attempts(self._bench, self._space, failed.recipe)
        harms = measure_harms(bench, failed.recipe)

        def passes(rung: Rung) -> bool:
            return (candidate := attempts.step_back(rung.modes)) is not None and candidate.passed

        # The last rung is all in float.
        rungs = build_ladder(harms, self._costs(failed, harms))[:-1]
        verdict = (bench.scored_as(failed.recipe) or failed).verdict
        excess = bench.baseline.share_spent(verdict.score) if verdict else 1
        index = climb(rungs, passes, refine=not bench.goal.first_pass, excess=excess)
        if index is None or bench.goal.first_pass:
            return
        cheapest = bench.scored_as(failed.recipe.with_modes(rungs[index].modes))
        # The climb ends just inside the limit, where other rows may well fall outside it.
        if cheapest and cheapest is bench.best and cheapest.verdict and cheapest.verdict.rows_needed:
            attempts.step_back(safest_for_free(rungs, index).modes, is_variant=True)

    def _costs(self, candidate: Candidate, harms: Harms) -> dict[str, dict[Mode, float]]:
        """What each layer's modes add to the candidate's time and size, as shares of them."""
        goal, layers = self._bench.goal, self._graph(candidate.recipe).layers
        if goal.kind == "integers":
            total = sum(layer.work for layer in layers.values()) or 1
            saved = {name: layer.work / total for name, layer in layers.items()}
        else:
            in_float, quantized, total_ms = self._times(candidate)
            saved = {name: max(in_float[name] - quantized[name], 0.05 * in_float[name]) / total_ms for name in layers}
        time_weight = 1 if goal.wants_speed or goal.kind == "integers" else _MINOR
        size_weight = 1 if goal.wants_size or goal.kind == "integers" else _MINOR
        # Finding a range on every call takes a small part of what the integer kernel saves.
        time_share: dict[Mode, float] = {"dynamic": 0.03, "weight_only": 1, "float": 1}
        return {
            name: {
                mode: time_weight * saved[name] * time_share.get(mode, 0)
                + size_weight * (mode == "float") * 3 * layers[name].parameters / candidate.bytes
                for mode in by_mode
            }
            for name, by_mode in harms.items()
        }
