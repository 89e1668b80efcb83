"""RabbitMQ's definitions: checked as a whole, and only then loaded."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from spillq.amqp._broker.accounts import GUEST
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.exchanges import RESERVED_PREFIX, STANDARD, reserved_name
from spillq.amqp._broker.records import Permission, Policy, User
from spillq.amqp._broker.vhosts import DEFAULT_VHOST, VirtualHost
from spillq.amqp._management import forms, loading
from spillq.amqp._management.forms import BindingForm, ExchangeForm, QueueForm
from spillq.amqp._wire.arguments import check_exchange_declaration, check_queue_declaration
from spillq.amqp._wire.faults import Fault, refusals_as_faults

# RabbitMQ makes these by itself, and some of its versions export them.
_ITS_OWN_EXCHANGES = ("", "amq.rabbitmq.trace", "amq.rabbitmq.log")
_NAMING_FIELDS = ("component", "name", "user", "source", "destination", "exchange", "vhost")


def _has_no_effect(section: str, fields: Mapping[str, Any]) -> bool:
    """Global parameters describe a cluster, or are for plugins of other protocols to read."""
    if section == "topic_permissions":
        return fields.get("write") == fields.get("read") == ".*"
    return section == "global_parameters"


class _AbsentError(ValueError):
    """What it refers to is neither in the definitions nor among what exists."""


class Definitions:
    def __init__(self, document: Mapping[str, Any], vhost: str | None = None) -> None:
        """With a `vhost`, everything is put in that one."""
        self._document = document
        self._vhost = vhost

    def check(
        self, vhosts: Mapping[str, VirtualHost], users: Collection[str], *, knows_all: bool = True
    ) -> "_Plan":
        """Against what exists. Raises one ValueError that names all that cannot be honoured.

        Unless it `knows_all`, whatever is referred to is taken to exist.
        """
        plan = _Plan(vhosts, users)
        problems = [*self._problems(plan, knows_all)]
        if problems:
            lines = "".join(f"\n  {problem}" for problem in problems)
            raise ValueError(f"nothing was loaded, because these cannot be honoured:{lines}")
        return plan

    def _problems(self, plan: "_Plan", knows_all: bool) -> Iterator[str]:
        sections = plan.sections()
        if not sections.keys() & self._document.keys():
            yield f"it has none of {', '.join(sections)}"
        others = [name for name, items in self._document.items() if isinstance(items, list)]
        for section in dict.fromkeys([*sections, *others]):
            items = self._document.get(section) or []
            if not isinstance(items, list):
                yield f"{section} is not a list"
                continue
            for number, item in enumerate(items, 1):
                fields = item if isinstance(item, dict) else {}
                if _has_no_effect(section, fields):
                    continue
                try:
                    if section not in sections:
                        raise ValueError("it is not supported")
                    if fields is not item:
                        raise ValueError("it is not an object")
                    vhost = self._vhost or fields.get("vhost", DEFAULT_VHOST)
                    sections[section](fields | {"vhost": vhost})
                except (ValueError, Fault) as error:
                    if isinstance(error, _AbsentError) and not knows_all:
                        continue
                    names = (f"{key} {fields[key]!r}" for key in _NAMING_FIELDS if key in fields)
                    cause = error.cause if isinstance(error, Fault) else error
                    shown = section if section.isidentifier() else repr(section)
                    yield f"{shown} #{number} ({', '.join(names)}): {cause}"

    async def load(self, broker: Broker) -> None:
        """It adds to what exists. If the store refuses a step, those before it are undone."""
        await broker.serve_namespaces()  # or an undo would take a program's for its own
        async with broker.changes.lock:
            plan = self.check(broker.vhosts, [*broker.settings.users, *broker.records.users])
            vhost_count = len(broker.vhosts)
            with refusals_as_faults():
                await loading.add(broker, plan.additions())
            needs_policies = plan.policies or len(broker.vhosts) > vhost_count
        if needs_policies:
            await broker.apply_policies()
        await broker.store.sync()


class _Plan:
    """Whatever is refused counts as named all the same, so that one fault is reported once."""

    def __init__(self, vhosts: Mapping[str, VirtualHost], users: Collection[str]) -> None:
        self.users: list[User] = []
        self.policies: list[Policy] = []
        self._permissions: list[Permission] = []
        self._exchanges: dict[tuple[str, str], ExchangeForm] = {}
        self._queues: dict[tuple[str, str], QueueForm] = {}
        self._bindings: list[BindingForm] = []
        self._existing = vhosts
        self._vhosts = dict.fromkeys([DEFAULT_VHOST, *vhosts])
        self._user_names = {GUEST, *users}
        self._named: set[tuple[str, str, str]] = set()

    def sections(self) -> dict[str, Callable[[dict[str, Any]], None]]:
        return {
            "vhosts": self._add_vhost,
            "users": self._add_user,
            "permissions": self._add_permission,
            "policies": self._add_policy,
            "exchanges": self._add_exchange,
            "queues": self._add_queue,
            "bindings": self._add_binding,
        }

    def _find(self, vhost: str) -> VirtualHost | None:
        if vhost not in self._vhosts:
            raise _AbsentError(f"there is no vhost {vhost!r}")
        return self._existing.get(vhost)

    def _add_vhost(self, fields: dict[str, Any]) -> None:
        self._vhosts[str(fields.get("name"))] = None
        forms.read(forms.VhostForm, fields)

    def _add_user(self, fields: dict[str, Any]) -> None:
        self._user_names.add(str(fields.get("name")))
        self.users.append(forms.read(forms.UserForm, fields).record())

    def _add_permission(self, fields: dict[str, Any]) -> None:
        permission = forms.read_permission(fields)
        self._find(permission.vhost)
        if permission.user not in self._user_names:
            raise _AbsentError(f"there is no user {permission.user!r}")
        self._permissions.append(permission)

    def _add_policy(self, fields: dict[str, Any]) -> None:
        policy = forms.read_policy(fields)
        self._find(policy.vhost)
        self.policies.append(policy)

    def _add_exchange(self, fields: dict[str, Any]) -> None:
        if fields.get("name") in _ITS_OWN_EXCHANGES:
            return
        self._named.add((str(fields["vhost"]), "exchange", str(fields.get("name"))))
        form = forms.read(ExchangeForm, fields)
        check_exchange_declaration(form.name, form.type, form.arguments)
        vhost = self._find(form.vhost)
        if vhost and (current := vhost.exchanges.table.get(form.name)):
            current.check_equivalent(form.name, form.type, form.arguments, **form.flags)
        elif form.name.startswith(RESERVED_PREFIX):
            if STANDARD.get(form.name) != form.type:
                raise reserved_name("exchange", form.name)
        elif self._exchanges.setdefault((form.vhost, form.name), form) != form:
            raise ValueError("it is defined twice, in different ways")

    def _add_queue(self, fields: dict[str, Any]) -> None:
        self._named.add((str(fields["vhost"]), "queue", str(fields.get("name"))))
        form = forms.read(QueueForm, fields)
        check_queue_declaration(form.name, form.arguments, exclusive=False, **form.flags)
        vhost = self._find(form.vhost)
        if vhost and (current := vhost.queues.lookup(form.name, None)):
            current.check_equivalent(form.arguments, **form.flags)
        elif form.name.startswith(RESERVED_PREFIX):
            raise reserved_name("queue", form.name)
        elif self._queues.setdefault((form.vhost, form.name), form) != form:
            raise ValueError("it is defined twice, in different ways")

    def _add_binding(self, fields: dict[str, Any]) -> None:
        form = forms.read(BindingForm, fields)
        if not form.source and form.routing_key == form.destination:
            return  # every queue has it
        vhost = self._find(form.vhost)
        exchanges = vhost.exchanges.table if vhost else {}
        for kind, name in (("exchange", form.source), form.target):
            if kind == "queue":
                exists = bool(vhost and vhost.queues.lookup(name, None))
            else:
                exists = name in exchanges or name in STANDARD
            if not exists and (form.vhost, kind, name) not in self._named:
                raise _AbsentError(f"there is no {kind} {name!r}")
        source = self._exchanges.get((form.vhost, form.source)) or exchanges.get(form.source)
        if (source.type if source else STANDARD.get(form.source)) == "headers":
            form.check_for_headers()
        self._bindings.append(form)

    def additions(self) -> loading.Additions:
        return loading.Additions(
            [*self._vhosts],
            [*self._exchanges.values()],
            [*self._queues.values()],
            self._bindings,
            [*self.users, *self._permissions, *self.policies],
        )
