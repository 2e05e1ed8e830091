"""The institution's Flower ClientApp."""

from collections.abc import Callable

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client.delivery import keep_model
from client.gate import Gate
from client.institution import Institution
from client.site import Site
from shared.plan import AGREE, PUBLISH
from shared.protocol import Request, to_record


def client_app(
    institution_of: Callable[[Context], Institution], site_of: Callable[[Context], Site] | None = None
) -> ClientApp:
    """`institution_of` finds a node's own data, and no message can name any. With `site_of`, that too is gated."""
    app = ClientApp(mods=[Gate(site_of or (lambda context: institution_of(context).site))])

    def reply(message: Message, context: Context) -> Message:
        request, institution = Request.read(message.content), institution_of(context)
        if request.question == AGREE:
            # The study is not parsed here: a member on another version must still be able to say so.
            has = [name in institution.table for name in request.options["columns"]]
            content = RecordDict({AGREE: ConfigRecord({"member": institution.name, "has": has})})
        elif request.question == PUBLISH:
            assert institution.site is not None
            keep_model(request, institution.site, context.run_id)
            content = RecordDict()
        else:
            content = RecordDict({"arrays": to_record(institution.answer(request))})
        return Message(content, reply_to=message)

    for register in (app.query, app.train, app.evaluate):
        register()(reply)
    return app
