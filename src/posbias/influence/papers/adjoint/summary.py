"""The summary of `posbias adjoint`, from its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posbias.errors import InputError
from posbias.influence.papers.adjoint.certificate import CHANNELS, TERMS, channel_shares, margins, root_energy_bounds
from posbias.influence.papers.adjoint.schema import AdjointSummary
from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.bootstrap import Bootstrap, Resampled, of_each
from posbias.stats.distances import Floats, density, imbalance
from posbias.stats.estimates import estimate
from posbias.stats.regions import Regions, mass_in, ratio, regions
from posbias.stats.verdict import verdict


def rate_name(prompts: int) -> str:
    """The rate of each prompt depends on all the others, so a run that grows measures it anew."""
    return f"rate/{prompts}"


def summarise(rows: Sequence[Row], seed: int, skip: int) -> AdjointSummary:
    bootstrap = estimates.resampling(rows, seed)
    energy = bootstrap.resampled([row["influence"] for row in rows])
    mean_energy = mass_in(energy) / energy.shape[1]
    if not energy[0].any():
        raise InputError("Every adjoint is zero, so there is no density. Check the weights.")
    draws, observability = {"influence": energy.normalised()}, None
    if "probes" in rows[0]:
        draws["observability"], observability = _observability(rows, bootstrap)
    unevenness, loss = of_each(imbalance, energy), bootstrap.mean([row["loss"] for row in rows])
    summary: AdjointSummary = {
        "kind": "adjoint",
        "verdict": verdict(energy.after(skip), enough=bootstrap.enough, skipped=skip),
        "profiles": {},
        "shape": {name: estimates.shape(d, d.after(skip)) for name, d in draws.items()},
        "energy": mean_energy[0],
        "energy_interval": estimates.bounds(mean_energy),
        "imbalance": unevenness[0],
        "imbalance_interval": estimates.bounds(unevenness),
        "loss": loss[0],
        "loss_interval": estimates.bounds(loss),
        "channels": None,
        "certificate": None,
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    estimates.with_profiles(summary, draws)
    if all("terms" in row for row in rows):
        # In units of the mean energy, so that the terms add up to the density.
        terms = bootstrap.resampled([row["terms"] for row in rows])
        terms = replace(terms, weights=terms.weights / mean_energy[:, None])
        summary["channels"], summary["certificate"] = _channels(rows, terms[0], skip), _certificate(terms.after(skip))
    if (name := rate_name(len(rows))) in rows[0]:
        summary["rate"] = _rate(energy[:], bootstrap.mean([row[name] for row in rows]), skip)
    if observability:
        summary["observability"] = observability
    return summary


def _channels(rows: Sequence[Row], terms: Floats, skip: int) -> dict[str, Any]:
    left, middle, right = regions(channel_shares(terms[:, skip:]))
    edges = {
        side: {"channel": CHANNELS[int(excess.argmax())], "excess": dict(zip(CHANNELS, excess, strict=True))}
        for side, excess in (("left", left - middle), ("right", right - middle))
    }
    by_layer = np.mean([row["layer_terms"] for row in rows], axis=0)
    return {
        "by_position": dict(zip(TERMS, terms, strict=True)),
        "by_region": {name: regions(term[skip:])._asdict() for name, term in zip(TERMS, terms, strict=True)},
        "by_layer": {name: dict(zip(Regions._fields, by_layer[:, k].T, strict=True)) for k, name in enumerate(TERMS)},
        "edges": edges,
    }


def _certificate(terms: Resampled) -> dict[str, Any]:
    low, high = root_energy_bounds(terms[0])
    edges = {
        side: {"certified": bool(margin[0] > 1e-9), **estimate("margin", margin)}
        for side, margin in zip(("left", "right"), margins(terms), strict=True)
    }
    bounds = {name: [low[k], high[k]] for k, name in enumerate(Regions._fields)}
    return {**edges, "u_shape": all(edge["certified"] for edge in edges.values()), "bounds": bounds}


def _rate(energy: Floats, rate: Floats, skip: int) -> dict[str, Any]:
    total, growth = energy.mean(axis=1, keepdims=True), rate.mean(axis=1, keepdims=True)
    now, moving = regions(energy[:, skip:]), regions(rate[:, skip:])
    edge_rate = np.where(now.left < now.right, moving.left, moving.right)
    return {
        **estimate("density", (rate - density(energy) * growth) / total),
        **estimate("energy", growth[:, 0]),
        **estimate("index", ratio(now.middle * edge_rate - moving.middle * now.edge, now.edge**2)),
    }


def _observability(rows: Sequence[Row], bootstrap: Bootstrap) -> tuple[Resampled, dict[str, Any]]:
    probes = np.array([row["probes"] for row in rows])  # [prompts, probes, length]
    traces = bootstrap.resampled(probes.mean(axis=1))
    error = np.sqrt(probes.var(axis=1, ddof=1).sum(axis=0) / probes.shape[1]) / len(rows)
    found = {"traces": traces[0], "probe_error": error, "relative_probe_error": np.nanmedian(ratio(error, traces[0]))}
    return traces.normalised(), {**found, **estimate("imbalance", probe_imbalance(probes, bootstrap))}


def probe_imbalance(probes: Floats, bootstrap: Bootstrap) -> Floats:
    """Draws of the observability's imbalance, from the two halves of `probes`, `[prompts, probes, length]`."""
    return of_each(imbalance, *(bootstrap.resampled(probes[:, half::2].mean(axis=1)) for half in (0, 1)))
