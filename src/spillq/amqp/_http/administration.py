"""The routes of virtual hosts, users, permissions, policies and definitions."""

from spillq.amqp._broker.accounts import ADMINISTRATOR, GUEST
from spillq.amqp._broker.records import Permission, Record, as_json
from spillq.amqp._broker.vhosts import DEFAULT_VHOST, VirtualHost
from spillq.amqp._http.calls import Call, Routes, found, made
from spillq.amqp._management import forms
from spillq.amqp._management.definitions import Definitions
from spillq.amqp._management.exporting import export
from spillq.amqp._management.figures import Stats
from spillq.amqp._management.views import Json

ROUTES = Routes()
_ADMIN = "administrator"
_PERMISSION, _POLICY = "permissions/{vhost}/{user}", "policies/{vhost}/{name}"

# ---- Virtual hosts ----


def _describe_vhost(vhost: VirtualHost, stats: Stats) -> Json:
    own = [stats[queue.stored] for queue in vhost.queues.table.values() if queue.stored in stats]
    ready, unacked = sum(each.ready for each in own), sum(each.unacked for each in own)
    return {
        "name": vhost.name,
        "tracing": False,
        "messages": ready + unacked,
        "messages_ready": ready,
        "messages_unacknowledged": unacked,
    }


@ROUTES.add("GET", "vhosts")
async def list_vhosts(call: Call) -> object:
    stats = await call.node.figures.current()
    return call.listing([_describe_vhost(vhost, stats) for vhost in call.vhosts()])


@ROUTES.add("GET", "vhosts/{vhost}")
async def show_vhost(call: Call) -> object:
    return _describe_vhost(call.vhost(unless="monitoring"), await call.node.figures.current())


@ROUTES.add("PUT", "vhosts/{vhost}", role=_ADMIN)
async def add_vhost(call: Call) -> object:
    """As in RabbitMQ, whoever makes one may do everything in it."""
    broker, name = call.broker, call.path["vhost"]
    forms.read(forms.VhostForm, await call.body(name=name))
    async with broker.changes.making():
        is_new = name not in broker.vhosts
        vhost = await broker.add_vhost(name)
        if is_new and call.login.is_stored:
            await broker.records.change(put=[Permission.for_everything(call.login.name, name)])
    if is_new:
        await vhost.apply_policies()
    return made(is_new=is_new)


@ROUTES.add("DELETE", "vhosts/{vhost}", role=_ADMIN)
async def delete_vhost(call: Call) -> None:
    async with call.broker.changes.making():
        vhost = call.vhost(unless=_ADMIN)
        if vhost.name == DEFAULT_VHOST:
            raise ValueError("the vhost '/' cannot be deleted")
        await call.broker.delete_vhost(vhost.name)
        reason = f"vhost {vhost.name!r} is deleted"
        call.node.sessions.close(lambda client: client.vhost is vhost, reason)


# ---- Users and permissions ----


def _users(call: Call) -> dict[str, Json]:
    users = {name: as_json(user) for name, user in call.broker.records.users.items()}
    for name in call.broker.accounts.unstored(call.broker.settings.users):
        users[name] = {"name": name, "password_hash": "", "tags": ADMINISTRATOR}
    return users


def _changeable_user(call: Call) -> str:
    if (name := call.path["user"]) in call.broker.settings.users:
        raise ValueError(f"user {name!r} is in the server's credentials, so change it there")
    return name


@ROUTES.add("GET", "whoami")
async def show_login(call: Call) -> object:
    return {"name": call.login.name, "tags": call.login.tags}


@ROUTES.add("GET", "users", role=_ADMIN)
async def list_users(call: Call) -> object:
    return call.listing([*_users(call).values()])


@ROUTES.add("GET", "users/{user}", role=_ADMIN)
async def show_user(call: Call) -> object:
    return found(_users(call).get(call.path["user"]))


@ROUTES.add("PUT", "users/{user}", role=_ADMIN)
async def put_user(call: Call) -> object:
    """The default user becomes a stored one, with the rights that it had."""
    broker, records = call.broker, call.broker.records
    form = forms.read(forms.UserForm, await call.body(name=_changeable_user(call)))
    async with broker.changes.making():
        current, granted = records.users.get(form.name), []
        if form.name in broker.accounts.unstored(broker.settings.users):
            current = forms.UserForm(GUEST, GUEST, tags=[*ADMINISTRATOR]).record()
            granted = [
                Permission.for_everything(GUEST, vhost)
                for vhost in broker.vhosts
                if (GUEST, vhost) not in records.permissions
            ]
        await records.change(put=[form.record(current), *granted])
    return made(is_new=not current)


@ROUTES.add("DELETE", "users/{user}", role=_ADMIN)
async def delete_user(call: Call) -> None:
    records, accounts, name = call.broker.records, call.broker.accounts, _changeable_user(call)
    async with call.broker.changes.making():
        found(_users(call).get(name))
        gone: list[Record] = [each for each in records.permissions.values() if each.user == name]
        if user := records.users.get(name):
            gone.append(user)
        await records.change(delete=gone)
        accounts.has_default_user &= name != GUEST
    reason = f"user {name!r} is deleted"
    call.node.sessions.close(lambda client: client.access.login.name == name, reason)


@ROUTES.add(
    "GET", "permissions", "users/{user}/permissions", "vhosts/{vhost}/permissions", role=_ADMIN
)
async def list_permissions(call: Call) -> object:
    if "user" in call.path:
        found(_users(call).get(call.path["user"]))
    if "vhost" in call.path:
        call.vhost(unless=_ADMIN)
    rows = map(as_json, call.broker.records.permissions.values())
    return call.listing([row for row in rows if call.path.items() <= row.items()])


@ROUTES.add("GET", _PERMISSION, role=_ADMIN)
async def show_permission(call: Call) -> object:
    key = call.path["user"], call.path["vhost"]
    return as_json(found(call.broker.records.permissions.get(key)))


@ROUTES.add("PUT", _PERMISSION, role=_ADMIN)
async def put_permission(call: Call) -> object:
    records, permission = call.broker.records, forms.read_permission(await call.body(**call.path))
    async with call.broker.changes.making():
        if permission.user not in _users(call) or permission.vhost not in call.broker.vhosts:
            raise ValueError("vhost_or_user_not_found")
        is_new = (permission.user, permission.vhost) not in records.permissions
        await records.change(put=[permission])
    return made(is_new=is_new)


@ROUTES.add("DELETE", _PERMISSION, role=_ADMIN)
async def delete_permission(call: Call) -> None:
    records, key = call.broker.records, (call.path["user"], call.path["vhost"])
    async with call.broker.changes.making():
        await records.change(delete=[found(records.permissions.get(key))])


# ---- Policies ----


@ROUTES.add("GET", "policies", "policies/{vhost}", role="policymaker")
async def list_policies(call: Call) -> object:
    policies = (call.broker.records.policies(each.name) for each in call.vhosts(unless=_ADMIN))
    return call.listing([as_json(policy) for each in policies for policy in each.values()])


@ROUTES.add("GET", _POLICY, role="policymaker")
async def show_policy(call: Call) -> object:
    policies = call.broker.records.policies(call.vhost(unless=_ADMIN).name)
    return as_json(found(policies.get(call.path["name"])))


@ROUTES.add("PUT", _POLICY, role="policymaker")
async def put_policy(call: Call) -> object:
    records, policy = call.broker.records, forms.read_policy(await call.body(**call.path))
    async with call.broker.changes.making():
        vhost = call.vhost(unless=_ADMIN)
        is_new = policy.name not in records.policies(vhost.name)
        await records.change(put=[policy])
    await vhost.apply_policies()
    return made(is_new=is_new)


@ROUTES.add("DELETE", _POLICY, role="policymaker")
async def delete_policy(call: Call) -> None:
    records = call.broker.records
    async with call.broker.changes.making():
        vhost = call.vhost(unless=_ADMIN)
        await records.change(delete=[found(records.policies(vhost.name).get(call.path["name"]))])
    await vhost.apply_policies()


# ---- Definitions ----


@ROUTES.add("GET", "definitions", "definitions/{vhost}", role=_ADMIN)
async def export_definitions(call: Call) -> object:
    return await export(call.broker, call.vhost(unless=_ADMIN) if "vhost" in call.path else None)


@ROUTES.add("POST", "definitions", "definitions/{vhost}", role=_ADMIN)
async def load_definitions(call: Call) -> None:
    vhost = call.vhost(unless=_ADMIN).name if "vhost" in call.path else None
    await Definitions(await call.body(), vhost).load(call.broker)
