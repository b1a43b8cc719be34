"""All that the report says of one benchmark, before it is put into any format."""

from dataclasses import dataclass

from experiments.report import checks, paper, scope
from experiments.report.comparisons import Comparison, choose_pairs, compare
from experiments.report.conditions import listing
from experiments.report.sections import Section
from experiments.report.study import Study


@dataclass
class Analysis:
    section: Section
    comparisons: list[Comparison]
    unlike: checks.Differences
    warnings: list[str]


def analyse(section: Section, study: Study | None, reference: str | None) -> Analysis:
    pairs = choose_pairs(section, study, reference)
    comparisons = compare(section, pairs)
    unlike = checks.differences(comparisons, study)
    warnings = list(checks.warnings(section, unlike))
    paired = {row for pair in pairs for row in pair}
    alone = [row.name for row in section.rows if row not in paired and (row.arm or not study)]
    if reference is not None and alone:
        warnings.append(f"With reference={reference}, nothing is compared with {listing(alone)}.")
    caveat = scope.caveat(section.rows)
    if caveat and paper.reported(section.benchmark):  # which readers will compare with
        warnings.insert(0, caveat)
    return Analysis(section, comparisons, unlike, warnings)
