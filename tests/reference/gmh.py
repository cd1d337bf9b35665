"""The walkers from the papers' equations: float64 NumPy, one walker at a time, with sets for the graph."""

import copy
import functools
from collections import defaultdict

import jax
import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def run_lstm(inputs, input_matrix, recurrent_matrix, bias):
    """Returns the hidden state after each of `inputs`."""
    state = cell = np.zeros(len(recurrent_matrix))
    states = []
    for x in inputs:
        gates = x @ input_matrix + state @ recurrent_matrix + bias
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
        state = sigmoid(output_gate) * np.tanh(cell)
        states.append(state)
    return states


class Oracle:
    """A path is a tuple of (relation, entity) steps. A query is (head, relation, target or None)."""

    def __init__(self, data, config, params, scorer_fn):
        """`scorer_fn(head, relation, entity)` is the scorer's logit."""
        self.config = config
        self.scorer_fn = scorer_fn
        self._set_params(params)
        self.num_relations = len(data.relations)
        self.self_loop = 2 * self.num_relations
        self.edges = defaultdict(set)
        for fact in data.graph.tolist():
            for head, relation, tail in self.add_inverse(*fact):
                self.edges[head].add((relation, tail))
        self.known_answers = defaultdict(set)
        self.reflexive_relations = set()
        for fact in data.known.tolist():
            for head, relation, tail in self.add_inverse(*fact):
                self.known_answers[head, relation].add(tail)
                if head == tail:
                    self.reflexive_relations.add(relation)

    def _set_params(self, params):
        self.params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
        self.compute_distribution = functools.cache(self._compute_distribution)

    def replace_params(self, params):
        """Returns an oracle with other `params` on the same graph."""
        oracle = copy.copy(self)
        oracle._set_params(params)
        return oracle

    def add_inverse(self, head, relation, tail):
        return (head, relation, tail), (tail, (relation + self.num_relations) % self.self_loop, head)

    def is_terminated(self, path):
        max_loops = self.config.max_loops
        ends_in_loops = 0 < max_loops <= len(path) and all(r == self.self_loop for r, _ in path[-max_loops:])
        return ends_in_loops or len(path) == self.config.hops

    def get_legal_actions(self, query, path):
        head, relation, target = query
        entity = path[-1][1] if path else head
        hidden_edges = () if target is None else self.add_inverse(*query)
        excluded = set(self.known_answers[head, relation])
        if self.config.hide_head and relation not in self.reflexive_relations:
            excluded.add(head)
        excluded.discard(target)
        self_loop = (self.self_loop, entity)
        actions = [self_loop, *sorted(step for step in self.edges[entity] if (entity, *step) not in hidden_edges)]
        allowed = [step for step in actions if not (self.is_terminated((*path, step)) and step[1] in excluded)]
        return allowed or [self_loop]

    def _compute_distribution(self, query, path):
        """Returns {action: probability}."""
        config, params = self.config, self.params
        head, relation, _ = query
        actions = self.get_legal_actions(query, path)
        steps = [(relation if config.first_input == "query" else self.self_loop + 1, head), *path]
        encode = self.encode_with_stacked_lstm if config.policy == "lstm" else self.encode_with_attention
        lk = np.array([self.embed_step(*action) for action in actions]) @ encode(head, relation, steps)
        gk = np.array([self.scorer_fn(head, relation, entity) for _, entity in actions], np.float64)  # Eq. 3
        if config.learn_gate:
            gk = gk * np.exp(params["gate"][relation, 0]) + params["gate"][relation, 1]
        if not config.local_knowledge:
            logits = gk
        elif config.global_knowledge == "none":
            logits = lk
        else:
            gk = {"logit": gk, "sigmoid": sigmoid(gk), "log_sigmoid": np.log(sigmoid(gk))}[config.global_knowledge]
            logits = lk * gk if config.aggregator == "product" else lk + gk
        if config.revisit_penalty:
            visited = [head, *(entity for _, entity in path)][: max(len(path), 1)]
            is_revisit = np.array([r != self.self_loop and e in visited for r, e in actions])
            logits = logits + params["revisit"][relation] * is_revisit
        return dict(zip(actions, softmax(logits), strict=True))

    def embed_step(self, relation, entity):
        return np.concatenate([self.params["relation"][relation], self.params["entity"][entity]])

    def encode_with_stacked_lstm(self, head, relation, steps):
        """Computes MultiHop's W2 ReLU(W1 [r_q; e_t; h_t]), one layer at a time over the whole walk."""
        params = self.params
        inputs = [self.embed_step(*step) for step in steps]
        input_matrices = [params["lstm_input"], *params["lstm_below"]]
        for layer_weights in zip(input_matrices, params["lstm_state"], params["lstm_bias"], strict=True):
            inputs = run_lstm(inputs, *layer_weights)
        features = np.concatenate([self.embed_step(relation, steps[-1][1]), inputs[-1]])
        hidden = np.maximum(features @ params["hidden"] + params["hidden_bias"], 0)
        return hidden @ params["output"] + params["output_bias"]

    def encode_with_attention(self, head, relation, steps):
        config, params = self.config, self.params

        def apply_dense(name, x):
            return x @ params["network"][name]["kernel"] + params["network"][name]["bias"]

        inputs = [self.embed_step(*step) for step in steps]
        states = np.array(run_lstm(inputs, params["lstm_input"], params["lstm_state"], params["lstm_bias"]))
        query = np.concatenate([params["entity"][head], params["relation"][relation]])
        features = softmax(states @ query) @ states if config.attention else states[-1]  # Eq. 1
        if config.skip_inputs:
            entity = steps[-1][1]
            features = np.concatenate([features, states[-1], params["entity"][entity], params["relation"][relation]])
        hidden = apply_dense("w2", features)
        return apply_dense("w1", np.maximum(hidden, 0) if config.activation == "relu" else softmax(hidden))  # Eq. 2

    def evaluate_walk(self, query, steps):
        """Returns the log-probabilities and entropies along `steps`, which are self-loops after termination."""
        path, log_probs, entropies = (), [], []
        for step in steps:
            if self.is_terminated(path):
                assert step == (self.self_loop, path[-1][1])
                distribution = {step: 1.0}
            else:
                distribution = self.compute_distribution(query, path)
                path = (*path, step)
            log_probs.append(np.log(distribution[step]))
            entropies.append(-sum(p * np.log(p) for p in distribution.values()))
        return np.array(log_probs), np.array(entropies)

    def search_paths(self, query, beam=None):
        """Returns {path: probability} of terminated paths. Without a `beam`, it enumerates all of them."""
        paths = {(): 1.0}
        for _ in range(self.config.hops):
            top_paths = sorted(paths.items(), key=lambda item: -item[1])
            if self.config.merge_paths and beam:
                top_paths = self.merge_paths(top_paths[: 3 * beam])
            top_paths = top_paths[:beam]
            paths = {}
            for path, probability in top_paths:
                if self.is_terminated(path):
                    paths[path] = probability
                else:
                    distribution = self.compute_distribution(query, path)
                    paths |= {(*path, step): probability * p for step, p in distribution.items()}
        return paths

    def merge_paths(self, sorted_paths):
        """Returns the first path to each entity with the probability of all, keeping self-loops and moves apart."""
        first_paths, totals = {}, defaultdict(float)
        for path, probability in sorted_paths:
            end = tuple((relation == self.self_loop, entity) for relation, entity in path[-1:])
            totals[first_paths.setdefault(end, path)] += probability
        return sorted(totals.items(), key=lambda item: -item[1])

    def compute_hit_probability(self, query):
        """Returns the probability that a walk ends on the target of `query`."""
        return sum(probability for path, probability in self.search_paths(query).items() if path[-1][1] == query[2])

    def score_entities(self, query, beam=None):
        """Returns {entity: log-probability} of the entities that the search reaches."""
        probabilities = defaultdict(list)
        for path, probability in self.search_paths(query, beam).items():
            probabilities[path[-1][1]].append(probability)
        merge = sum if self.config.merge == "sum" else max
        return {entity: np.log(merge(values)) for entity, values in probabilities.items()}
