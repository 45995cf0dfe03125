"""The coordinator's side of the models that one node trains locally: site-only, personalised and pooled."""

from fl_app.federation.aggregation.flat_weights import FP32, FlatWeights, get_chunk_bytes, parse_chunk
from fl_app.federation.protocol.replies import LocalTrainingReply, ModelName, ReleaseReply
from fl_app.federation.protocol.requests import LocalTrainingRequest, PersonaliseRequest, ReleaseRequest
from fl_app.federation.protocol.run_status import ProgressEvent, Stage
from fl_app.federation.server.node_registry import NodeRegistry
from fl_app.federation.server.report_writer import ReportWriter
from fl_app.federation.server.transport import WaitOptions


def train_site_models(registry: NodeRegistry, writer: ReportWriter, buffer: FlatWeights) -> None:
    """Train and score each missing site-only model. A released one is also scored at every other node."""
    sites = writer.report.list_unscored(registry.list_active_nodes("site"), "site")
    replies = _train_locally(registry, writer, sites, "site")
    for name, own_score in registry.score_weights(replies, "site").items():
        writer.record_local_model(name, "site", replies[name], own_score)
        if replies[name].releasable and _fetch_weights(registry, name, replies[name].weights_hash, buffer):
            others = [other for other in registry.list_active_nodes("site", "dummy") if other != name]
            options = WaitOptions(ProgressEvent(Stage.CROSS_SCORING, nodes=(name,)))
            scores = registry.score_weights(registry.sync_weights(others, buffer), None, options)
            writer.record_cross_scores(name, scores | {name: own_score})


def train_personalised_models(registry: NodeRegistry, writer: ReportWriter) -> None:
    """Train and score each missing personalised model at the sites that store the federated model."""
    sites = [name for name in registry.list_active_nodes("site") if name in writer.report.holders]
    sites = writer.report.list_unscored(sites, "personalised")
    replies = _train_locally(registry, writer, sites, "personalised")
    for name, score in registry.score_weights(replies, "personalised").items():
        writer.record_local_model(name, "personalised", replies[name], score)


def train_pooled_model(registry: NodeRegistry, writer: ReportWriter, buffer: FlatWeights) -> bool:
    """Train the pooled model, and return whether it was fetched into `buffer`."""
    replies = _train_locally(registry, writer, registry.list_active_nodes("pooled"), "pooled")
    for name, reply in replies.items():
        if _fetch_weights(registry, name, reply.weights_hash, buffer):
            writer.record_pooled_model(name, reply)
            datasets = [node.speech for node in writer.report.nodes.values() if node.speech]
            site_total = sum(dataset.train.utterances for dataset in datasets)
            if site_total != reply.train.utterances:
                writer.add_warning(
                    f"The pooled model trained on {reply.train.utterances} utterances and the sites on "
                    f"{site_total}, so the comparison is not like for like."
                )
            return True
    return False


def _train_locally(
    registry: NodeRegistry, writer: ReportWriter, names: list[str], model: ModelName
) -> dict[str, LocalTrainingReply]:
    request = PersonaliseRequest() if model == "personalised" else LocalTrainingRequest()
    event = ProgressEvent(Stage.TRAINING_MODEL, model=model)
    replies = registry.broadcast(names, request, LocalTrainingReply, WaitOptions(event, long_running=True))
    for name, reply in replies.items():
        registry.weights_hash_by_node[name] = reply.weights_hash
        if reply.used_fallback_checkpoint:
            writer.add_warning(
                f"While {event.describe()}, {name} found its last checkpoint damaged and restarted from an "
                "earlier one."
            )
    return replies


def _fetch_weights(registry: NodeRegistry, name: str, weights_hash: str, buffer: FlatWeights) -> bool:
    """Overwrite `buffer` with the node's weights, so that the server never holds two models in memory."""
    chunks, event = buffer.list_chunks(FP32), ProgressEvent(Stage.FETCHING_MODEL, nodes=(name,))
    for index, chunk in enumerate(chunks):
        options = WaitOptions(event).slice_progress(index, len(chunks), get_chunk_bytes(chunk, FP32))
        if not (replies := registry.broadcast([name], ReleaseRequest(piece=index), ReleaseReply, options)):
            return False
        if (values := parse_chunk(replies[name].payload, chunk, FP32)) is None:
            break
        buffer.write_chunk(chunk, values)
    if buffer.hash != weights_hash:
        registry.failures[name] = "its model was malformed"
    return buffer.hash == weights_hash
