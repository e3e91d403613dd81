"""A server's metrics, as Prometheus's own parser reads them."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def page_of(server):
    return LOOPBACK.open(f"http://{server.started['metrics_address']}/metrics").read().decode()


def samples_of(server):
    families = text_string_to_metric_families(page_of(server))
    return [sample for family in families for sample in family.samples]


def metric(server, name, **labels):
    """The sum of the series that have these labels, of which there must be one at least."""
    values = [
        sample.value
        for sample in samples_of(server)
        if sample.name == f"berth_{name}" and labels.items() <= sample.labels.items()
    ]
    assert values, name
    return sum(values)
