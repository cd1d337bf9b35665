"""The Python API of a trained model, which takes and returns names."""

import copy
import logging
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gmh_jax.answers import decoding, results
from gmh_jax.answers.assessment import explain_fact, score_facts
from gmh_jax.answers.completion import assess_ranking, rank_missing_facts
from gmh_jax.answers.confidence_loader import ConfidenceLoader
from gmh_jax.answers.evaluation_target import EvaluationTarget, select_evaluation_target
from gmh_jax.answers.filters import FactFilter, encode_entity_filter, encode_excluded_relations
from gmh_jax.answers.keywords import check_counts, check_encoding, check_inductive, check_keywords, check_probability
from gmh_jax.answers.overview import select_examples
from gmh_jax.answers.patterns.matching import match_pattern
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.queries import (
    CandidateSource,
    QuerySource,
    check_trained_relation,
    encode_fact,
    encode_patterns,
    encode_queries,
    encode_relations,
    encode_triples,
)
from gmh_jax.answers.rules import find_rules
from gmh_jax.calibration.conditional_confidence import CandidateCollector, measure_calibration
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.config import MAX_QUERIES, MAX_SEARCHES, Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.readers.options import Names, make_file_options
from gmh_jax.data.readers.patterns import Conditions, Pattern, PatternSource, make_pattern
from gmh_jax.errors import InputError, format_option
from gmh_jax.evaluation.protocol import evaluate_scorer, evaluate_split, rank_split
from gmh_jax.families import make_scorer
from gmh_jax.model import World
from gmh_jax.output.destination import PathLike, check_destination
from gmh_jax.runs.directory import Run
from gmh_jax.runs.loading import load_trained_model
from gmh_jax.runs.stage import read_metrics
lazy from gmh_jax.answers.embeddings import select_embeddings
lazy from gmh_jax.answers.verdicts import apply_predictor_verdicts
lazy from gmh_jax.data.changes import add_facts
lazy from gmh_jax.output.diagram import DIAGRAM_RENDERERS
lazy from gmh_jax.output.embeddings import write_embeddings
lazy from gmh_jax.output.export import TABLE_SUFFIXES, write_facts, write_scores
lazy from gmh_jax.output.report import render_report

_log = logging.getLogger(__name__)


class Reasoner:
    """A run in memory, from `gmh_jax.train` or `gmh_jax.load`.

    Entities and relations are given by name or by label. Every method raises InputError for invalid input.

    Attributes:
      settings: the run's settings.
      data: the run's dataset, with its held-out splits.
      ranker: the model and its weights on the training graph.
      result: what `gmh train --json` printed, or None if training did not finish.
    """

    def __init__(self, run: Run, world: World | None = None) -> None:
        """Loads `run`. `world` is `make_world(run.settings, run.data)`, if it is already built."""
        self.settings: Settings = run.settings
        self.data: Dataset = run.data
        self.ranker, self._scorer_variables = load_trained_model(run, world)
        self.result = run.read_result()
        self._history = read_metrics(run.path)
        self._rejected_facts = run.read_rejected()
        self._confidences = ConfidenceLoader(run, self.ranker)

    @cached_property
    def trained(self) -> Predictor:
        """The id-level predictor on the training graph, which every measurement uses."""
        return Predictor(self.settings, self.data, self.ranker, self._confidences.models, self._rejected_facts)

    @cached_property
    def predictor(self) -> Predictor:
        """The id-level predictor on all known facts, including those that the automatic split held out."""
        return self.trained.replace_data(self.data.unsplit)

    def evaluate(
        self, split: str = "test", data: Any = None, *, calibration: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Computes the filtered ranking metrics of a split, on the training graph.

        Args:
          split: the name of a held-out split.
          data: other data to evaluate on, as for `load_dataset`. Another graph requires a flow run.
          calibration: whether to measure the calibration of the conditional confidences too.
          **reading: `columns`, `delimiter` and `encoding`, for the files of `data`.

        Returns:
          What `gmh evaluate --json` prints: the metrics by direction, by distance and by relation.
        """
        check_keywords("evaluate", reading, self.evaluate, make_file_options)
        ranker, dataset = self._select_evaluation_target(split, data, reading)
        collector = CandidateCollector(dataset) if calibration else None
        metrics: dict[str, Any] = dict(evaluate_split(ranker, dataset, split, collector))
        if self._scorer_variables and ranker is self.ranker:
            scorer = make_scorer(self.settings)
            metrics["scorer"] = evaluate_scorer(ranker, scorer, self._scorer_variables, dataset, split)
        if collector:
            conditional_model = self._get_conditional_model(dataset)
            metrics["calibration"] = conditional_model and measure_calibration(conditional_model, collector)
        return metrics

    def rank(self, split: str = "test", data: Any = None, **reading: Any) -> list[results.QueryRank]:
        """Computes the filtered rank of each query that `evaluate` averages over.

        Args:
          split: the name of a held-out split.
          data: other data, as for `evaluate`.
          **reading: `columns`, `delimiter` and `encoding`, for the files of `data`.

        Returns:
          A record for the tail query of each fact, then one for each head query, with `head`, `relation`, `tail`,
          `direction` and `rank`. Tied entities get their mean rank. If the graph lacks one of a fact's names, that name
          and the rank are None. The MRR is the mean of 1 / rank, with 0 for None.
        """
        check_keywords("rank", reading, self.rank, make_file_options)
        ranker, dataset = self._select_evaluation_target(split, data, reading)
        return decoding.decode_ranks(dataset, dataset.get_split(split), rank_split(ranker, dataset, split).rank)

    def with_facts(self, facts: Any, encoding: str | None = None) -> Reasoner:
        """Adds facts to the graph that predictions use, without retraining. Requires a flow run.

        Args:
          facts: a file, a data frame or a list of (head, relation, tail). They may name new entities and, unless the
            run has `pretrained=False`, new relations.
          encoding: the encoding of a text file; by default UTF-8.

        Returns:
          A new Reasoner. This one is unchanged.
        """
        check_inductive(self.settings, self.ranker.model, format_option("facts"))
        check_encoding(encoding, facts=facts)
        data = add_facts(self.predictor.data, facts, encoding, allow_new_relations=self.settings.accepts_new_relations)
        return self.replace_predictor(self.predictor.replace_data(data))

    def with_verdicts(self, verdicts: Any, encoding: str | None = None) -> Reasoner:
        """Applies a review: accepted facts become known, and rejected facts are never proposed.

        Args:
          verdicts: a file or data frame with the columns head, relation, tail and verdict, or a list of such 4-tuples.
          encoding: the encoding of a text file; by default UTF-8.

        Returns:
          A new Reasoner. This one is unchanged.
        """
        check_encoding(encoding, verdicts=verdicts)
        return self.replace_predictor(apply_predictor_verdicts(self.predictor, verdicts, encoding))

    def with_path_relations(
        self, path_relations: Names | None = None, exclude_path_relations: Names | None = None
    ) -> Reasoner:
        """Limits the relations that paths may use. Scores are then those of a search without the others' edges.

        Args:
          path_relations: the only relations that paths may use; by default all.
          exclude_path_relations: relations that they may not use.

        Returns:
          A new Reasoner. This one is unchanged.
        """
        if not self.ranker.model.has_paths:
            raise InputError(f"A run of {format_option('model', self.settings.model)} has no paths to limit.")
        relations = encode_excluded_relations(self.predictor.data, path_relations, exclude_path_relations)
        return self.replace_predictor(self.predictor.exclude_relations(relations))

    def predict(
        self, head: str | None = None, relation: str | None = None, tail: str | None = None, **options: Any
    ) -> results.Prediction:
        """Answers one query.

        Args:
          head: the entity whose tails to rank. Give either `head` or `tail`.
          relation: the query's relation.
          tail: the entity whose heads to rank.
          **options: the keywords of `predict_many`.

        Returns:
          The query and its `answers`, as for `predict_many`.
        """
        check_keywords("predict", options, self.predict_many)
        return next(self.predict_many([(head, relation, tail)], **options))

    def predict_many(
        self,
        queries: QuerySource,
        *,
        top_k: int = 10,
        paths: int = 3,
        include_known: bool = False,
        candidates: CandidateSource | None = None,
        types: Names | None = None,
        facts: Any = None,
        verdicts: Any = None,
        path_relations: Names | None = None,
        exclude_path_relations: Names | None = None,
        encoding: str | None = None,
    ) -> Iterator[results.Prediction]:
        """Answers queries in batches.

        Args:
          queries: (head, relation, tail) tuples with None at one end, or a file or data frame with "?" at one end.
          top_k: the maximum number of answers per query.
          paths: the maximum number of paths per answer.
          include_known: whether known facts are answers too.
          candidates: the entities that may be answers, as a list or a file with one per line; by default all.
          types: the types that an answer may have; by default any that the relation has been observed with.
          facts: facts to add for this call, as for `with_facts`.
          verdicts: verdicts to apply for this call, as for `with_verdicts`.
          path_relations, exclude_path_relations: limit the evidence for this call, as in `with_path_relations`.
          encoding: the encoding of the text files among the arguments; by default UTF-8.

        Returns:
          An iterator over what `gmh predict --json` prints: each query in order, with its `answers`, best first.
        """
        check_counts(top_k=top_k, paths=paths)
        predictor = self._prepare_predictor(
            facts, verdicts, (path_relations, exclude_path_relations), encoding, queries=queries, candidates=candidates
        )
        query_ids = self._encode_queries(predictor.data, queries, encoding)
        mask = encode_entity_filter(predictor.data, candidates, types, "types", encoding)
        answer_lists = predictor.predict_answers(query_ids, top_k, paths, mask, include_known=include_known)
        return (
            decoding.decode_prediction(predictor.data, query, answers)
            for query, answers in zip(query_ids.tolist(), answer_lists, strict=True)
        )

    def query(
        self, where: Conditions, where_not: Conditions | None = None, select: str | None = None, **options: Any
    ) -> results.PatternResult:
        """Finds the entities that satisfy several conditions, by known and predicted facts together.

        Args:
          where: the conditions, each as (head, relation, tail) or as one CSV row. A variable starts with "?".
          where_not: conditions that must not hold, each together with those that lie beyond it from `select`.
          select: the variable to find; by default the only one, or "?x".
          **options: the keywords of `query_many`.

        Returns:
          The `answers`, as for `query_many`.
        """
        check_keywords("query", options, self.query_many)
        return next(self.query_many(make_pattern(where, where_not, select), **options))

    def query_many(
        self,
        queries: PatternSource | Pattern,
        *,
        top_k: int = 10,
        paths: int = 1,
        include_known: bool = True,
        max_searches: int = MAX_SEARCHES,
        facts: Any = None,
        verdicts: Any = None,
        path_relations: Names | None = None,
        exclude_path_relations: Names | None = None,
        encoding: str | None = None,
    ) -> Iterator[results.PatternResult]:
        """Answers patterns. All of them are checked before the first is answered.

        Args:
          queries: dictionaries with `where`, `where_not` and `select` as for `query`, or a JSON Lines file of them.
          top_k: the maximum number of answers per pattern.
          paths: the maximum number of paths per predicted fact.
          include_known: whether to list the answers that need no predicted fact.
          max_searches: for each condition, the maximum number of entities whose missing facts are predicted.
          facts: facts to add for this call, as for `with_facts`.
          verdicts: verdicts to apply for this call, as for `with_verdicts`.
          path_relations, exclude_path_relations: limit the evidence for this call, as in `with_path_relations`.
          encoding: the encoding of the text files among the arguments; by default UTF-8.

        Returns:
          An iterator over what `gmh query --json` prints: each pattern's `answers`, best first, with their
          `confidence`, the `bindings` of the other variables, and the `evidence` for each condition.
        """
        check_counts(top_k=top_k, paths=paths, max_searches=max_searches)
        predictor = self._prepare_predictor(
            facts, verdicts, (path_relations, exclude_path_relations), encoding, queries=queries
        )
        options: dict[str, Any] = {"top_k": top_k, "max_searches": max_searches, "include_known": include_known}
        return (
            {"select": root.variable, "answers": match_pattern(predictor, root, path_count=paths, **options)}
            for root in encode_patterns(predictor.data, queries, encoding)
        )

    def score(
        self,
        triples: Any,
        out: PathLike | None = None,
        *,
        overwrite: bool = False,
        facts: Any = None,
        verdicts: Any = None,
        path_relations: Names | None = None,
        exclude_path_relations: Names | None = None,
        encoding: str | None = None,
    ) -> list[results.TripleScore]:
        """Scores each triple as an answer to its tail query. Triples with the same head and relation share a search.

        An unknown fact gets the score and the confidences that `predict` gives it. A known fact has confidence 1, and
        the score of `predict(include_known=True)`. Unlike in `explain` it stays in the graph, so that score is no
        independent evidence for it. A rejected fact has confidence 0.

        Args:
          triples: a file, a data frame or a list of (head, relation, tail).
          out: a .csv, .tsv, .xlsx or .parquet file to write the records to.
          overwrite: whether to replace `out` if it exists.
          facts: facts to add for this call, as for `with_facts`.
          verdicts: verdicts to apply for this call, as for `with_verdicts`.
          path_relations, exclude_path_relations: limit the evidence for this call, as in `with_path_relations`.
          encoding: the encoding of the text files among the arguments; by default UTF-8.

        Returns:
          A record per input row, in order, with `head`, `relation`, `tail`, `score`, `rank`, `confidence`,
          `conditional_confidence` and `known`. `rank` is one more than the number of tails with a higher score that are
          neither known nor rejected. `score` and `rank` are None if the model does not reach the tail. So are the
          confidences, unless the fact is known, rejected or implied by a mirror rule.
        """
        predictor = self._prepare_predictor(
            facts, verdicts, (path_relations, exclude_path_relations), encoding, triples=triples
        )
        data = predictor.data
        destination = check_destination(out, TABLE_SUFFIXES, overwrite, add_source_paths(data, triples).source_paths)
        assessments = score_facts(predictor, encode_triples(data, triples, encoding))
        scores = [decoding.decode_score(data, assessment) for assessment in assessments]
        if destination:
            write_scores(destination, scores, data)
        return scores

    def score_entities(self, queries: QuerySource, *, encoding: str | None = None) -> np.ndarray:
        """Scores every entity as the answer to each query.

        Args:
          queries: as for `predict_many`.
          encoding: the encoding of a text file; by default UTF-8.

        Returns:
          float32 [queries, entities]: the scores of `predict`, and -inf where the model gives none. The columns follow
          `data.entities`. Entities from `with_facts` come after those, as in `predictor.data.entities`. Known and
          rejected answers are not masked, but a walker avoids known answers, and so gives them -inf.
        """
        check_encoding(encoding, queries=queries)
        data = self.predictor.data
        query_ids = self._encode_queries(data, queries, encoding)
        for relation in np.unique(query_ids[:, 1] % len(data.relations)).tolist():
            check_trained_relation(data, relation, data.relations[relation])
        return self.predictor.score_entities(query_ids)

    def explain(
        self,
        head: str,
        relation: str,
        tail: str,
        *,
        paths: int = 3,
        out: PathLike | None = None,
        overwrite: bool = False,
        facts: Any = None,
        verdicts: Any = None,
        path_relations: Names | None = None,
        exclude_path_relations: Names | None = None,
        encoding: str | None = None,
    ) -> results.Explanation:
        """Finds the paths that support one fact. A known fact is first removed from the graph.

        Args:
          head: the fact's head.
          relation: the fact's relation.
          tail: the fact's tail.
          paths: the maximum number of paths.
          out: a .svg or .dot file to draw the paths in.
          overwrite: whether to replace `out` if it exists.
          facts: facts to add for this call, as for `with_facts`.
          verdicts: verdicts to apply for this call, as for `with_verdicts`.
          path_relations, exclude_path_relations: limit the evidence for this call, as in `with_path_relations`.
          encoding: the encoding of the text files among the arguments; by default UTF-8.

        Returns:
          What `gmh explain --json` prints: the fact with its score, rank, confidences and paths. They come from the
          tail query, or from the head query if only that finds a path; `asked` says which.
        """
        check_counts(paths=paths)
        predictor = self._prepare_predictor(facts, verdicts, (path_relations, exclude_path_relations), encoding)
        data = predictor.data
        destination = check_destination(out, DIAGRAM_RENDERERS, overwrite, data.source_paths)
        assessment = explain_fact(predictor, encode_fact(data, head, relation, tail), paths)
        explanation = decoding.decode_explanation(data, assessment)
        if destination:
            destination.write_text(DIAGRAM_RENDERERS[destination.suffix](dict(explanation)))
        return explanation

    def complete(
        self,
        out: PathLike | None = None,
        *,
        relations: Names | None = None,
        head: str | None = None,
        tail: str | None = None,
        head_types: Names | None = None,
        tail_types: Names | None = None,
        candidates: CandidateSource | None = None,
        top_k: int = 1000,
        paths: int = 1,
        min_confidence: float = 0.0,
        max_queries: int = MAX_QUERIES,
        overwrite: bool = False,
        progress: bool = True,
        facts: Any = None,
        verdicts: Any = None,
        path_relations: Names | None = None,
        exclude_path_relations: Names | None = None,
        encoding: str | None = None,
    ) -> list[results.Proposal]:
        """Proposes the most probable missing facts of the whole graph.

        Args:
          out: a .csv, .tsv, .xlsx or .parquet file to write the facts to, for review.
          relations: the relations to complete; by default all that were trained.
          head, tail: the entity that every fact has at that end.
          head_types, tail_types: the types that a fact may have at that end.
          candidates: entities, as a list or a file, of which every fact has one at either end.
          top_k: the maximum number of facts.
          paths: the maximum number of paths per fact.
          min_confidence: the minimum confidence of a fact, from 0 to 1.
          max_queries: the maximum number of queries. Those most likely to have a missing answer are selected.
          overwrite: whether to replace `out` if it exists.
          progress: whether to show a progress bar.
          facts: facts to add for this call, as for `with_facts`.
          verdicts: verdicts to apply for this call, as for `with_verdicts`.
          path_relations, exclude_path_relations: limit the evidence for this call, as in `with_path_relations`.
          encoding: the encoding of the text files among the arguments; by default UTF-8.

        Returns:
          The facts in descending confidence, each with its confidences and its best paths from the head.
        """
        check_counts(top_k=top_k, max_queries=max_queries, paths=paths)
        check_probability("min_confidence", min_confidence)
        predictor = self._prepare_predictor(
            facts, verdicts, (path_relations, exclude_path_relations), encoding, candidates=candidates
        )
        data = predictor.data
        destination = check_destination(out, TABLE_SUFFIXES, overwrite, data.source_paths)
        if min_confidence and not predictor.estimator.is_calibrated:
            option = format_option("min_confidence")
            raise InputError(f"This run has no confidences, since no facts were held out. Omit {option}.")
        ranking = rank_missing_facts(
            predictor,
            encode_relations(data, relations),
            top_k=top_k,
            max_queries=max_queries,
            min_confidence=min_confidence,
            fact_filter=FactFilter(
                heads=encode_entity_filter(data, None if head is None else [head], head_types, "head_types", None),
                tails=encode_entity_filter(data, None if tail is None else [tail], tail_types, "tail_types", None),
                either_end=encode_entity_filter(data, candidates, None, "", encoding),
            ),
            progress=progress,
        )
        proposals = [
            decoding.decode_proposal(data, assessment) for assessment in assess_ranking(predictor, ranking, paths)
        ]
        if destination:
            write_facts(destination, proposals, data, paths)
        return proposals

    def rules(self, *, relations: Names | None = None, top_k: int = 3) -> results.RuleList:
        """Extracts the chains of relations that the model's top answers follow. Requires a path-based model.

        Args:
          relations: the relations to extract rules for; by default all that were trained.
          top_k: the maximum number of rules per relation.

        Returns:
          What `gmh rules --json` prints: under `rules`, each chain with its support and precision on `data.graph`.
        """
        check_counts(top_k=top_k)
        if not self.ranker.model.has_paths:
            raise InputError(
                "Rule extraction requires a path-based model, but the run has"
                f" {format_option('model', self.settings.model)}. Train with {format_option('model', 'flow')} or"
                f" {format_option('model', 'gmh')}."
            )
        rules = find_rules(self.trained, encode_relations(self.data, relations), top_k)
        return {"rules": [decoding.decode_rule(self.data, rule) for rule in rules]}

    def export(self, out: PathLike, *, overwrite: bool = False) -> results.ExportSummary:
        """Writes the embeddings of the run's scorer, or those of its model if it has no scorer, as Parquet files.

        entities.parquet and relations.parquet have the columns `id`, `name`, `label` if the data has labels, and
        `embedding`. Entities have a `bias` if the scorer has one. Each relation has a second row, in which `inverse` is
        true. The schema metadata names the `model` and the `layout` of a vector. A model without entity embeddings,
        such as flow without a scorer, writes only relations.parquet.

        Args:
          out: the directory to write to. It is created if necessary.
          overwrite: whether to replace the files of an earlier export in `out`.

        Returns:
          The directory as `out`, and the names of the written `files`.
        """
        variables = self.ranker.variables
        embeddings = select_embeddings(self.settings, variables, self._scorer_variables, len(self.data.relations))
        return {"out": os.fspath(out), "files": write_embeddings(out, embeddings, self.data, overwrite=overwrite)}

    def report(self, out: PathLike, *, split: str | None = None, overwrite: bool = False) -> None:
        """Writes a self-contained HTML page with the run's metrics, learning curves, rules and example predictions.

        Args:
          out: the .html file to write.
          split: the split to measure; by default "test", or "valid" if there is no test split.
          overwrite: whether to replace `out` if it exists.
        """
        data = self.data
        destination = check_destination(out, (".html", ".htm"), overwrite, data.source_paths)
        assert destination is not None
        split = split or next((name for name in ("test", "valid") if name in data.held_out), None)
        facts = data.get_split(split) if split else data.train
        _log.info("Evaluating %s held-out facts for the report.", f"{len(facts) if split else 0:,}")
        page = render_report(
            data=data,
            settings=self.settings,
            result=self.result,
            history=self._history,
            metrics=self.evaluate(split, calibration=True) if split else None,
            rules=self.rules()["rules"] if self.ranker.model.has_paths else None,
            examples=[decoding.decode_example(data, example) for example in select_examples(self.trained, facts)],
        )
        destination.write_text(page)

    def replace_predictor(self, predictor: Predictor) -> Reasoner:
        """Returns a copy whose predictions come from `predictor`."""
        reasoner = copy.copy(self)
        reasoner.predictor = predictor
        return reasoner

    def _get_conditional_model(self, data: Dataset) -> LogisticModel | None:
        """Returns the model of the conditional confidence for the relations of `data`."""
        model = self._confidences.conditional_model
        return model and model.extend_relations(2 * len(data.relations))

    def _select_evaluation_target(self, split: str, source: Any, reading: dict[str, Any]) -> EvaluationTarget:
        return select_evaluation_target(self.settings, EvaluationTarget(self.ranker, self.data), split, source, reading)

    def _encode_queries(self, data: Dataset, queries: QuerySource, encoding: str | None) -> np.ndarray:
        query_ids = encode_queries(data, queries, encoding)
        if not all(map(data.is_trained_relation, np.unique(query_ids[:, 1]).tolist())):
            option = format_option("relations", list(data.origin.relations))
            _log.warning("This run was trained with %s. Of other relations it lists only the known facts.", option)
        has_head_query = (query_ids[:, 1] >= len(data.relations)).any()
        if has_head_query and self.settings.directions == "tail" and self.ranker.model.has_paths:
            _log.warning(
                "This run was trained on tail queries only, so its head predictions are unreliable. Train with %s.",
                format_option("directions", "both"),
            )
        return query_ids

    def _prepare_predictor(
        self, facts: Any, verdicts: Any, path_options: tuple[Any, Any], encoding: str | None, **other_sources: Any
    ) -> Predictor:
        """Applies those of `facts`, `verdicts` and `path_options` that are set. `encoding` requires a file input."""
        check_encoding(encoding, facts=facts, verdicts=verdicts, **other_sources)
        reasoner = self
        for source, apply in ((facts, Reasoner.with_facts), (verdicts, Reasoner.with_verdicts)):
            if source is not None:
                reasoner = apply(reasoner, source, encoding if isinstance(source, str | os.PathLike) else None)
        if any(names is not None for names in path_options):
            reasoner = reasoner.with_path_relations(*path_options)
        return reasoner.predictor
