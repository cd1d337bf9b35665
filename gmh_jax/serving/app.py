"""The routes of the JSON API, and the page."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from gmh_jax.answers import results
from gmh_jax.answers.queries import NamedQuery, encode_queries
from gmh_jax.answers.records import Fact
from gmh_jax.errors import GmhError, InputError
from gmh_jax.serving import requests
from gmh_jax.serving.access import AccessMiddleware
from gmh_jax.serving.batching import Batcher
from gmh_jax.serving.entity_search import EntityIndex, EntityMatch, Question, list_questions
from gmh_jax.serving.reviewed_model import ReviewedModel

_PATH_FIELDS = {"path_relations", "exclude_path_relations"}
_ANSWER_COUNTS = (10, 100, requests.MAX_ANSWERS)
"""Each number of answers is compiled, so `top_k` is rounded up to one of these."""
_MATCH_COUNT = 12


def create_app(model: ReviewedModel, token: str | None = None, allowed_hosts: Collection[str] = ()) -> FastAPI:
    """Returns the ASGI application. See `AccessMiddleware` for `token` and `allowed_hosts`."""
    # FastAPI's documentation pages load their scripts from the internet.
    app = FastAPI(title="gmh", summary="Missing facts, and the paths behind them.", docs_url=None, redoc_url=None)
    app.add_middleware(AccessMiddleware, token=token, allowed_hosts={host.lower() for host in allowed_hosts})
    for error_type in (GmhError, OSError, RequestValidationError):
        app.add_exception_handler(error_type, _report_error)
    _add_model_routes(app, model)
    _add_review_routes(app, model)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _add_model_routes(app: FastAPI, model: ReviewedModel) -> None:
    def predict_batch(options: requests.PredictRequest, queries: list[NamedQuery]) -> list[results.Prediction]:
        keywords = options.model_dump(exclude={"head", "relation", "tail", *_PATH_FIELDS})
        return list(model.get_reasoner(options.get_path_filter()).predict_many(queries, **keywords))

    batcher = Batcher(predict_batch)

    @app.post("/api/predict", response_model=results.Prediction)
    async def predict(request: requests.PredictRequest) -> Any:
        """Ranks the new tails or heads of one query. Concurrent requests with the same options share a search."""
        query = request.head, request.relation, request.tail
        encode_queries(model.data, [query])  # An unknown name must not fail the other requests of its batch.
        top_k = next(count for count in _ANSWER_COUNTS if count >= request.top_k)
        options = request.model_copy(update={"head": None, "relation": "", "tail": None, "top_k": top_k})
        prediction = await batcher.submit(options, query)
        return JSONResponse({**prediction, "answers": prediction["answers"][: request.top_k]})

    @app.post("/api/explain", response_model=results.Explanation)
    def explain(request: requests.ExplainRequest) -> Any:
        """Finds the paths that support one fact. A known fact is first removed from the graph."""
        reasoner = model.get_reasoner(request.get_path_filter())
        return JSONResponse(reasoner.explain(**request.model_dump(exclude=_PATH_FIELDS)))

    @app.post("/api/query", response_model=results.PatternResult)
    def query(request: requests.QueryRequest) -> Any:
        """Finds the entities that satisfy several conditions, by known and predicted facts together."""
        reasoner = model.get_reasoner(request.get_path_filter())
        return JSONResponse(reasoner.query(**request.model_dump(exclude=_PATH_FIELDS)))

    @app.post("/api/score", response_model=list[results.TripleScore])
    def score(request: requests.ScoreRequest) -> Any:
        """Gives the score, rank and confidence of each triple."""
        return JSONResponse(model.get_reasoner(request.get_path_filter()).score(request.triples))

    @app.post("/api/complete", response_model=list[results.Proposal])
    def complete(request: requests.CompleteRequest) -> Any:
        """Proposes the most probable missing facts that have no verdict."""
        return JSONResponse(model.complete(request.get_path_filter(), **request.model_dump(exclude=_PATH_FIELDS)))


def _add_review_routes(app: FastAPI, model: ReviewedModel) -> None:
    data, index = model.data, EntityIndex(model.data)

    @app.get("/api/graph")
    def describe_graph() -> dict[str, Any]:
        """Gives the graph's size, the relations that can be completed, and whether verdicts are recorded."""
        relations = [name for relation, name in enumerate(data.relations) if data.is_trained_relation(relation)]
        return {
            "entities": len(data.entities),
            "facts": len(data.known),
            "relations": [{"relation": name, "label": data.get_label(name)} for name in sorted(relations)],
            "records_verdicts": model.verdicts is not None,
        }

    @app.get("/api/entities", response_model=list[EntityMatch])
    def find_entities(text: Annotated[str, Query(max_length=requests.MAX_NAME_LENGTH)] = "") -> Any:
        """Finds entities whose label or name contains `text`."""
        return JSONResponse(index.search(text, _MATCH_COUNT))

    @app.get("/api/questions")
    def find_questions(entity: Annotated[str, Query(max_length=requests.MAX_NAME_LENGTH)]) -> list[Question]:
        """Lists the queries that suit an entity."""
        return list_questions(model.get_reasoner().predictor, data.entity_vocabulary.get_id(entity))

    @app.post("/api/verdicts")
    def set_verdict(request: requests.VerdictRequest) -> requests.VerdictRequest:
        """Records a verdict, which is on disk before the response is sent and applies to every later request."""
        if model.verdicts is None:
            raise HTTPException(409, "This server records no verdicts. Start it with a file for them.")
        head, tail = map(data.entity_vocabulary.get_id, (request.head, request.tail))
        fact = Fact(head, data.relation_vocabulary.get_id(request.relation), tail)
        model.verdicts.set_verdict(fact, request.verdict or "")
        return request


def _report_error(_: Request, error: Exception) -> JSONResponse:
    """Responds with one message. FastAPI's own response repeats the input, which need not be encodable."""
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5])
    else:
        message = str(error)
    status = 422 if isinstance(error, InputError | RequestValidationError) else 500
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)
