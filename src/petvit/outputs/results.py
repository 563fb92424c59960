"""What the commands return, and how each prints itself."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from petvit.cohorts.cohort import EXCLUDED
from petvit.errors import listing
from petvit.estimators.kinds import NAMES
from petvit.evaluation.populations import predictive_values
from petvit.evaluation.scores import Scores, probability_text
from petvit.model.model import Model
from petvit.outputs.region_tables import leading_names
from petvit.storage.packing import UNPACKED
from petvit.study.confounds import ConfoundChecks

_SIMULATED = "SIMULATED DATA: these results say nothing about patients."


@dataclass(frozen=True, eq=False, repr=False)
class PreprocessResult:
    folder: Path
    scans: pd.DataFrame
    regional_means: pd.DataFrame
    simulated: bool
    notes: list[str]

    @property
    def failed(self) -> pd.DataFrame:
        """The rows of `scans` that failed their checks, each with its `reason`."""
        return self.scans[self.scans["status"] == "failed"].drop(self.excluded.index)

    @property
    def excluded(self) -> pd.DataFrame:
        """The rows that the cohort's `exclude` column left out."""
        return self.scans[self.scans["reason"].str.startswith(EXCLUDED)]

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        lines = [_SIMULATED] * self.simulated
        checked = len(self.scans) - len(self.excluded)
        lines.append(f"{checked - len(self.failed)} of {checked} scans passed their checks.")
        if len(self.failed):
            reasons = [
                f"{row.subject} {row.session}".strip() + f": {row.reason}"
                for row in self.failed.itertuples()
            ]
            lines.append(listing("Failed", reasons))
        return "\n".join([*lines, *self.notes, *self._findings(), f"Report: {self.report}"])

    def _findings(self) -> list[str]:
        return []


@dataclass(frozen=True, eq=False, repr=False)
class RunResult(PreprocessResult):
    model: Model = field(metadata=UNPACKED)
    predictions: pd.DataFrame
    scores: dict[str, Scores]
    regions: pd.DataFrame
    review: ConfoundChecks

    def _findings(self) -> list[str]:
        model, settings = self.model, self.model.recipe.evaluate
        folds = self.predictions["fold"].nunique() if settings.by_site else settings.folds
        people = f"{model.people} people in {folds} folds"
        if not folds:
            tested = len(set(self.scores[model.classifier.name].predictions.groups))
            people = f"{model.people} people to train and validate on, and {tested} to test"
        return [
            f"{people}. Positive class: {model.positive}. Control class: {model.control}.",
            *_checked_scores(self.scores, self.review, model),
            *self._evidence_lines(),
            f"Model: {self.folder / 'model'}",
        ]

    def _evidence_lines(self) -> list[str]:
        if not self.review.beats_chance:
            return ["No region is named, since the model is not clearly better than chance."]
        others = (name for name in reversed(self.model.classes) if name != self.model.control)
        return [
            f"Most evidence for {name}: {', '.join(regions)}."
            for name in others
            if (regions := leading_names(self.regions, f"evidence_{name}"))
        ]


@dataclass(frozen=True, eq=False, repr=False)
class PredictResult(PreprocessResult):
    model: Model = field(metadata=UNPACKED)
    predictions: pd.DataFrame
    scores: dict[str, Scores]  # empty unless labelled scans of new people were given
    review: ConfoundChecks | None  # the checks of those scores
    regions: pd.DataFrame  # a row per scan and region
    trained_on: dict[str, str]  # subjects that the model knows, and how it knows them
    namesakes: list[str]  # other people who have the name of one that it knows

    def _findings(self) -> list[str]:
        model, rows = self.model, []
        lines = [f"Positive class: {model.positive}. {model.decision_rule}"]
        for row in self.predictions.to_dict("records"):
            shown = [model.positive]
            if len(model.classes) > 2:  # a rare class can be predicted at a low probability
                shown = sorted(model.classes, key=lambda name: name != row["predicted"])
            values = (
                f"{model.probability_names[c]} = {probability_text(row[f'p_{c}'], model.threshold)}"
                for c in shown
            )
            scan = f"{row['subject']} {row['session']}".strip()
            rows.append(f"{scan}: {row['predicted']}, {', '.join(values)}")
        if rows:
            lines.append(listing("Predictions", rows, most=10))
        if self.trained_on:
            known = [f"{subject} ({reason})" for subject, reason in self.trained_on.items()]
            lines.append(
                listing("The model was trained on these, so they are left out of any score", known)
            )
        if self.namesakes:
            heading = "Named like training people, but kept because their anatomy differs"
            lines.append(listing(heading, self.namesakes))
        if self.review:
            count = self.scores[model.classifier.name].confusion.sum()
            lines += [
                f"External test on {count} scans:",
                *_checked_scores(self.scores, self.review, model),
            ]
        return lines


@dataclass(frozen=True, eq=False, repr=False)
class UpdateResult(PreprocessResult):
    model: Model = field(metadata=UNPACKED)
    added: int

    def _findings(self) -> list[str]:
        return [
            f"{self.added} scans were added, and the model now holds {self.model.sizes.sum()}.",
            "It has not been tested: the old model's scores are not its own. Test it with "
            "`petvit predict` on labelled scans of other people.",
            f"Model: {self.folder / 'model'}",
        ]


@dataclass(frozen=True, repr=False)
class FoldResult:
    folder: Path
    fold: int

    def __repr__(self) -> str:
        return f"Fold {self.fold} is done. When all are, repeat the command without --fold."


@dataclass(frozen=True, eq=False, repr=False)
class PretrainResult(PreprocessResult):
    backbone: Path
    people: int  # whom the backbone has seen, earlier training included
    history: pd.DataFrame

    def _findings(self) -> list[str]:
        first, last = self.history["loss"].iloc[[0, -1]]
        return [
            f"The loss went from {first:.2f} to {last:.2f}. The backbone has seen {self.people} "
            "people, who cannot be tested on.",
            f"Use it with: --set {shlex.quote(f'encoder.backbone={self.backbone}')}",
        ]


@dataclass(frozen=True, eq=False, repr=False)
class CompareResult:
    folder: Path
    metrics: pd.DataFrame
    differences: pd.DataFrame  # from the first run's primary classifier
    scans: int
    people: int
    simulated: bool
    notes: list[str]

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        table = self.metrics.merge(
            self.differences, "left", ["run", "classifier", "metric"], suffixes=("_own", "")
        )
        table = table[table["metric"] == "auc"].rename(columns={"pooled": "auc"})
        columns = ["run", "classifier", "auc", "difference", "ci95_low", "ci95_high"]
        return "\n".join(
            [
                *[_SIMULATED] * self.simulated,
                f"{self.scans} scans of {self.people} people were tested in every run.",
                *self.notes,
                table[columns].to_string(index=False, float_format="{:.3f}".format, na_rep=""),
                f"Report: {self.report}",
            ]
        )


def _checked_scores(
    scores: Mapping[str, Scores], review: ConfoundChecks, model: Model
) -> list[str]:
    """The table of scores. Where the scanner predicts the label, it is that within scanners."""
    scanner, age, primary = review.scanner, review.age, model.classifier.name
    lines = _score_lines(review.within_scanners or scores, model)
    if scanner and review.within_scanners:
        lines = [
            f"The scanner partly predicts the label: {scanner.differences}.",
            "Scores within scanners:",
            *lines,
            f"Across scanners the AUC is {scores[primary]['auc']}, and may be inflated.",
        ]
    elif scanner and scanner.predicts_label:
        lines.append(
            f"The scanner predicts the label: {scanner.differences}. No scanner has every class, "
            "so these scores may come from the scanners and not from disease."
        )
    lines += _class_lines(scores[primary], model)
    if age and age.predicts_label:
        lines.append(f"Age predicts the label: {age.differences}.")
        lines.append(
            f"Among people of like age, the AUC is {age.within[primary]['auc']}."
            if age.is_separable
            else "The classes share no ages, so age and disease cannot be told apart."
        )
    return lines


def _score_lines(scores: Mapping[str, Scores], model: Model) -> list[str]:
    """A row for each classifier: its AUC or, for scans of one class, how many it got right."""
    primary = model.classifier.name
    has_auc = scores[primary]["auc"].ci95 is not None
    rows = [("", "AUC (95% interval)", "Balanced accuracy")]
    if not has_auc:
        rows = [("", "Right", "Share (95% interval)")]
    for name, scored in scores.items():
        title = NAMES[name] + (" (primary)" if name == primary and len(scores) > 1 else "")
        if has_auc:
            rows.append((title, str(scored["auc"]), str(scored["balanced_accuracy"])))
        else:
            rows.append((title, scored["accuracy"].share, str(scored["accuracy"])))
    return ["  {:<28}{:<22}{}".format(*row) for row in rows]


def _class_lines(scores: Scores, model: Model) -> list[str]:
    """How many scans of each class the primary classifier got right, and what follows from that."""
    lines, roles = [], {}
    if len(model.classes) == 2:
        roles = {model.classes[0]: "specificity", model.positive: "sensitivity"}
    for name, found in reversed(scores["sensitivity"].per_class.items()):
        role = roles.get(name, "sensitivity")
        if found.counts:
            lines.append(f"{name}: {found.share} right, {role} {found}.")
        else:
            lines.append(f"{name}: no scans, so no {role}.")
    if len(model.classes) > 2:
        lines += [f"{b} against {a}: AUC {auc}." for a, b, auc in scores.pairs]
    if (prevalence := model.operating_point.prevalence) and scores["auc"].ci95:
        values = predictive_values(scores, prevalence)
        lines.append(
            f"At a prevalence of {100 * prevalence:g}%, the positive predictive value is "
            f"{values['ppv']}, and the negative {values['npv']}."
        )
    return lines
