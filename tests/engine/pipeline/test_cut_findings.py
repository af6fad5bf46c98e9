from featherweight.engine.core.recipe import Recipe
from featherweight.engine.pipeline.cut_findings import cut_summaries, cuts_in_words
from featherweight.engine.report.schema import CutSummary
from tests.token_graphs import stack


def test_every_kind_of_cut_is_reported_with_its_whole(lab):
    planner = lab(stack(4, blocks=2, width=64)).planner
    recipe = Recipe(cuts={"attended0": 3, "attended0/tokens": 60, "up1/rank": 16}, distilled=250)
    cuts = cut_summaries(planner, recipe)
    assert [cut for cut in cuts if cut.kept < cut.units] == [
        CutSummary("attended0", "heads", 3, 4),
        CutSummary("attended0", "tokens", 60, 100),
        CutSummary("up1", "ranks", 16, 64),
    ]
    assert CutSummary("attended1", "heads", 4, 4) in cuts
    assert cuts_in_words(planner, recipe)[-2:] == ["tokens merged to 60%", "250 steps of distillation"]
