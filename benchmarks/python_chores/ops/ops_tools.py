"""Releases and incident response: services, builds, deploys, metrics, alerts, paging and feature flags."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any, Literal

from planrail import ToolFailed, tool

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
LOG: list[tuple[str, dict[str, Any]]] = []

Env = Literal["staging", "production"]
Metric = Literal["error_rate", "latency_ms", "cpu"]


class Severity(Enum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


@dataclass
class Service:
    name: str
    team: str
    tier: int
    replicas: int
    versions: dict[str, str]  # environment -> version
    depends_on: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Build:
    id: int
    service: str
    version: str
    status: Literal["running", "passed", "failed"]
    started_at: datetime
    duration_s: float | None = None
    failed_tests: tuple[str, ...] = ()


@dataclass(frozen=True)
class Deployment:
    id: str
    service: str
    env: Env
    version: str
    previous_version: str
    percent: int
    deployed_at: datetime


@dataclass(frozen=True)
class Sample:
    at: datetime
    value: float


@dataclass
class Alert:
    id: str
    service: str
    severity: Severity
    summary: str
    fired_at: datetime
    acknowledged: bool = False
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PageReceipt:
    id: str
    team: str
    role: str


@dataclass
class Flag:
    key: str
    service: str
    percent: int
    updated_at: datetime
    permanent: bool = False


_services: dict[str, Service] = {}
_builds: list[Build] = []
_deployments: list[Deployment] = []
_alerts: dict[str, Alert] = {}
_flags: dict[str, Flag] = {}
_FROZEN = {"ledger"}
_BAD_VERSIONS = {("search", "3.2.0"), ("checkout", "2.10.0")}
_BASELINES = {
    "gateway": {"error_rate": 0.002, "latency_ms": 45.0, "cpu": 0.86},
    "checkout": {"error_rate": 0.004, "latency_ms": 310.0, "cpu": 0.58},
    "search": {"error_rate": 0.003, "latency_ms": 420.0, "cpu": 0.74},
    "auth": {"error_rate": 0.001, "latency_ms": 30.0, "cpu": 0.18},
    "ledger": {"error_rate": 0.0005, "latency_ms": 80.0, "cpu": 0.91},
}


def reset() -> None:
    LOG.clear()
    _services.clear()
    for name, team, tier, replicas, staging, production, needs in [
        ("gateway", "platform", 1, 4, "1.15.0", "1.14.2", ["auth", "checkout", "search"]),
        ("checkout", "payments", 1, 6, "2.10.0", "2.9.3", ["auth", "ledger"]),
        ("search", "discovery", 2, 3, "3.2.0", "3.2.0", ["auth"]),
        ("auth", "platform", 1, 8, "5.1.0", "5.0.4", []),
        ("ledger", "payments", 1, 2, "0.9.1", "0.9.0", []),
        ("mailer", "growth", 3, 1, "1.1.9", "1.2.0", ["auth"]),
    ]:
        _services[name] = Service(name, team, tier, replicas, {"staging": staging, "production": production}, needs)
    builds: list[tuple[str, str, Any, int, float | None, tuple[str, ...]]] = [
        ("auth", "5.2.0", "running", 0, None, ()),
        ("checkout", "2.10.0", "passed", 1, 412.0, ()),
        ("checkout", "2.10.0", "failed", 1, 388.5, ("test_card_timeout", "test_tax_rounding")),
        ("gateway", "1.15.0", "passed", 2, 190.0, ()),
        ("gateway", "1.15.0", "failed", 2, 175.0, ("test_rate_limit",)),
        ("search", "3.2.0", "passed", 3, 655.0, ()),
        ("search", "3.1.9", "failed", 4, 601.0, ("test_reindex",)),
        ("auth", "5.1.0", "passed", 4, 120.0, ()),
        ("checkout", "2.9.3", "passed", 6, 405.0, ()),
        ("checkout", "2.9.3", "failed", 6, 399.0, ("test_card_timeout",)),
        ("ledger", "0.9.1", "passed", 8, 240.0, ()),
        ("mailer", "1.2.0", "passed", 20, 60.0, ()),
    ]
    _builds[:] = [
        Build(900 - n, service, version, status, TODAY - timedelta(days=age), took, failed)
        for n, (service, version, status, age, took, failed) in enumerate(builds)
    ]
    _deployments[:] = [
        Deployment("dep-1", "mailer", "production", "1.2.0", "1.1.9", 100, TODAY - timedelta(days=19)),
        Deployment("dep-2", "search", "production", "3.1.8", "3.1.7", 100, TODAY - timedelta(days=9)),
        Deployment("dep-3", "checkout", "production", "2.9.3", "2.9.2", 100, TODAY - timedelta(days=5)),
        Deployment("dep-4", "search", "staging", "3.2.0", "3.1.8", 100, TODAY - timedelta(days=2)),
        Deployment("dep-5", "search", "production", "3.2.0", "3.1.8", 100, TODAY - timedelta(hours=5)),
    ]
    _alerts.clear()
    for n, (service, severity, summary, hours, acked, labels) in enumerate(
        [
            ("search", Severity.CRITICAL, "Error rate above 5%", 4, False, {"region": "eu"}),
            ("search", Severity.CRITICAL, "Error rate above 5%", 3, False, {"region": "us"}),
            ("search", Severity.WARNING, "Slow queries", 2, False, {"region": "eu"}),
            ("ledger", Severity.CRITICAL, "Replication lag", 6, False, {}),
            ("gateway", Severity.WARNING, "CPU above 80%", 30, True, {"region": "eu"}),
            ("mailer", Severity.CRITICAL, "Queue not draining", 50, False, {}),
            ("auth", Severity.INFO, "Certificate renewed", 100, False, {"region": "us"}),
            ("search", Severity.WARNING, "Slow queries", 1, False, {"region": "eu"}),
        ],
        1,
    ):
        _alerts[f"AL-{n}"] = Alert(f"AL-{n}", service, severity, summary, TODAY - timedelta(hours=hours), acked, labels)
    _flags.clear()
    for key, service, percent, age, permanent in [
        ("one-click-pay", "checkout", 5, 2, False),
        ("new-tax-engine", "checkout", 100, 120, False),
        ("semantic-ranking", "search", 50, 1, False),
        ("legacy-synonyms", "search", 0, 200, False),
        ("read-only-mode", "ledger", 0, 400, True),
        ("passkeys", "auth", 100, 10, False),
        ("batch-settlement", "ledger", 100, 95, False),
    ]:
        _flags[key] = Flag(key, service, percent, TODAY - timedelta(days=age), permanent)


def _service(name: str) -> Service:
    if name not in _services:
        raise ToolFailed(f"no such service: {name}")
    return _services[name]


@tool(risk="low")
def list_services(team: str | None = None) -> list[Service]:
    """List services, optionally those of one team."""
    return [deepcopy(s) for s in _services.values() if team in (None, s.team)]


@tool(risk="low")
def get_service(name: str) -> Service:
    """Fetch one service."""
    return deepcopy(_service(name))


@tool(risk="low")
def list_builds(service: str | None = None, limit: int = 20) -> list[Build]:
    """List builds, newest first."""
    return [b for b in _builds if service in (None, b.service)][:limit]


@tool(risk="low")
def list_deployments(service: str, env: Env = "production") -> list[Deployment]:
    """List a service's deployments, newest first."""
    return [d for d in reversed(_deployments) if d.service == service and d.env == env]


@tool(risk="high")
def deploy(service: str, version: str, env: Env, percent: int = 100) -> Deployment:
    """Send a share of an environment's traffic to a version."""
    target = _service(service)
    if env == "production" and service in _FROZEN:
        raise ToolFailed(f"{service} is under a change freeze")
    made = Deployment(f"dep-{len(_deployments) + 1}", service, env, version, target.versions[env], percent, TODAY)
    _deployments.append(made)
    if percent == 100:
        target.versions[env] = version
    LOG.append(("deploy", {"service": service, "version": version, "env": env, "percent": percent}))
    return made


@tool(risk="medium")
def scale_service(service: str, replicas: int) -> Service:
    """Set how many replicas a service runs in production."""
    target = _service(service)
    if service in _FROZEN:
        raise ToolFailed(f"{service} is under a change freeze")
    target.replicas = replicas
    LOG.append(("scale_service", {"service": service, "replicas": replicas}))
    return deepcopy(target)


@tool(risk="low")
def query_metric(service: str, metric: Metric, minutes: int = 10, env: Env = "production") -> list[Sample]:
    """Give one sample a minute, oldest first. error_rate and cpu are fractions of one."""
    _service(service)
    if service not in _BASELINES:
        raise ToolFailed(f"{service} exports no metrics")
    level = _BASELINES[service][metric]
    last = next((d for d in reversed(_deployments) if d.service == service and d.env == env), None)
    if metric == "error_rate" and last and (service, last.version) in _BAD_VERSIONS:
        level += 0.06 * last.percent / 100
    return [
        Sample(TODAY - timedelta(minutes=minutes - n), round(level * (0.94 + 0.02 * (n * 3 % 7)), 5))
        for n in range(minutes)
    ]


@tool(risk="low")
def list_alerts(service: str | None = None, severity: Severity | None = None) -> list[Alert]:
    """List the alerts that are firing."""
    return [deepcopy(a) for a in _alerts.values() if service in (None, a.service) and severity in (None, a.severity)]


@tool(risk="medium")
def acknowledge_alert(alert_id: str, note: str = "") -> None:
    """Acknowledge an alert."""
    if alert_id not in _alerts:
        raise ToolFailed(f"no such alert: {alert_id}")
    _alerts[alert_id].acknowledged = True
    LOG.append(("acknowledge_alert", {"alert_id": alert_id, "note": note}))


@tool(risk="high")
def page_team(
    team: str, message: str, role: Literal["primary", "secondary", "manager"] = "primary", urgent: bool = True
) -> PageReceipt:
    """Page whoever holds a role on a team's rota. Their acknowledgement arrives as the event "ack:<team>:<role>"."""
    if (team, role) == ("growth", "primary"):
        raise ToolFailed("growth has nobody on call as primary")
    LOG.append(("page_team", {"team": team, "message": message, "role": role, "urgent": urgent}))
    return PageReceipt(f"page-{len(LOG)}", team, role)


@tool(risk="low")
def list_flags(service: str | None = None) -> list[Flag]:
    """List feature flags."""
    return [deepcopy(f) for f in _flags.values() if service in (None, f.service)]


@tool(risk="medium")
def set_flag(key: str, percent: int) -> Flag:
    """Turn a feature flag on for a percentage of users."""
    if key not in _flags:
        raise ToolFailed(f"no such flag: {key}")
    flag = _flags[key]
    if flag.service in _FROZEN:
        raise ToolFailed(f"{flag.service} is under a change freeze")
    flag.percent, flag.updated_at = percent, TODAY
    LOG.append(("set_flag", {"key": key, "percent": percent}))
    return deepcopy(flag)


TOOLS = [
    list_services,
    get_service,
    list_builds,
    list_deployments,
    deploy,
    scale_service,
    query_metric,
    list_alerts,
    acknowledge_alert,
    page_team,
    list_flags,
    set_flag,
]

reset()
