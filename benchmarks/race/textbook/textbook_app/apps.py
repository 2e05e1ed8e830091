"""The race as Flower's tutorials would have it: a DataLoader, torch's AdamW and `strategy.start`."""

import time

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from textbook_app.network import BATCH, RATE, Network, load, report
from torch.utils.data import DataLoader, TensorDataset

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    rows = TensorDataset(*load(context.run_config["data"], context.node_config["partition-id"]))
    network = Network()
    network.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimiser = torch.optim.AdamW(network.parameters(), lr=RATE)
    for x, y in DataLoader(rows, batch_size=BATCH, shuffle=True):
        optimiser.zero_grad()
        network.loss(x, y).backward()
        optimiser.step()
    metrics = MetricRecord({"num-examples": len(rows)})
    return Message(RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics}), reply_to=message)


@server.main()
def coordinate(grid: Grid, context: Context) -> None:
    torch.manual_seed(context.run_config["seed"])
    network = Network()
    banks, rounds = context.run_config["banks"], context.run_config["rounds"]
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=banks, min_available_nodes=banks)
    result = strategy.start(
        grid, ArrayRecord(network.state_dict()), rounds, evaluate_fn=lambda *_: print(f"round ended at {time.time()}")
    )
    network.load_state_dict(result.arrays.to_torch_state_dict())
    report(network, context.run_config["data"])
