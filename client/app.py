"""The institution's Flower ClientApp."""

from collections.abc import Callable

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client.gate import Gate
from client.institution import Institution
from shared.plan import AGREE
from shared.protocol import Request, to_record


def client_app(institution_of: Callable[[Context], Institution]) -> ClientApp:
    """`institution_of` finds a node's own data. No message can name any."""
    app = ClientApp(mods=[Gate(lambda context: institution_of(context).site)])

    def reply(message: Message, context: Context) -> Message:
        request, institution = Request.read(message.content), institution_of(context)
        if request.question == AGREE:
            # The study is not parsed here: a member on another version must still be able to say so.
            has = [name in institution.table for name in request.options["columns"]]
            content = RecordDict({AGREE: ConfigRecord({"member": institution.name, "has": has})})
        else:
            content = RecordDict({"arrays": to_record(institution.answer(request))})
        return Message(content, reply_to=message)

    for register in (app.query, app.train, app.evaluate):
        register()(reply)
    return app
