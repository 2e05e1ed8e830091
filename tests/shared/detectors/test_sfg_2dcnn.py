import numpy as np
import pytest
import torch
from torch.nn import functional

from shared.detectors.attribution import activation_map
from shared.detectors.sfg_2dcnn.network import SpatialNetwork, focal_losses
from shared.detectors.sfg_2dcnn.settings import Settings
from shared.plan import plan_for
from shared.progress import Progress
from simulations.trial import federate


def test_the_paper_preset_is_table_4():
    network = SpatialNetwork(Settings(width=1, positions=False, shortcut=False), 31)
    layers = [(*each.weight.shape, each.stride[0], each.dilation[0]) for each in network.layers]
    assert layers == [
        (64, 1, 3, 3, 1, 1),
        (64, 64, 3, 3, 1, 1),
        (128, 64, 3, 3, 1, 1),
        (128, 128, 3, 3, 1, 2),
        (192, 128, 3, 3, 1, 1),
        (192, 192, 3, 3, 1, 1),
    ]
    assert (network.dropout.p, network.head.weight.shape, len(list(network.parameters()))) == (0.3, (1, 192), 14)


def test_the_papers_925_features_make_31_by_31(firms_consortium):
    study = firms_consortium(detector="sfg-2dcnn", preset="paper", kept_ratios=None, max_items=None).study
    detector = plan_for(study.for_members()).detector
    facts = {"layout": np.arange(134)[::-1].copy()}
    assert (detector.side, len(np.unique(detector._pixels(facts)))) == (31, 925 + 1)


def test_focal_loss_by_its_formula():
    logits, labels = np.array([-3, -0.2, 0, 2, 40.0]), np.array([1, 0, 1, 0, 1.0])
    right = np.where(labels == 1, 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(logits)))
    expected = -np.where(labels == 1, 0.55, 0.45) * (1 - right) ** 1.5 * np.log(right)
    found = focal_losses(
        inputs := torch.tensor(logits, requires_grad=True), torch.tensor(labels), gamma=1.5, alpha=0.55
    )
    np.testing.assert_allclose(found.detach(), expected, atol=1e-6)
    assert torch.autograd.grad(found.sum(), inputs)[0].isfinite().all()


def test_grad_cam_equals_the_class_activation_map_by_hand():
    """Behind an average and one linear layer, each map's gradient is that layer's weight over the area."""
    torch.manual_seed(1)
    network, pixels = SpatialNetwork(Settings(positions=False), 5).eval(), torch.randn(3, 25)
    with torch.no_grad():
        network.head.weight.abs_()[0, ::3] *= -1
        maps = pixels.view(3, 1, 5, 5)
        for index, layer in enumerate(network.layers):
            reach = 1 + (index == 3)
            maps = functional.conv2d(maps, layer.weight, layer.bias, padding=reach, dilation=reach).relu()
        expected = torch.einsum("c,nchw->nhw", network.head.weight[0] / 25, maps).relu().flatten(1)
    assert expected.max() > 1e-3
    np.testing.assert_allclose(activation_map(network, network.activation, {"pixels": pixels}, 5), expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["ordered", "shuffled"])
def test_each_pixel_holds_the_feature_that_it_is_named_for(firms_consortium, firms, layout):
    model = federate(firms_consortium(detector="sfg-2dcnn", layout=layout, text_size=4), Progress()).outcome.model
    rows = firms.tail(200).assign(staff_turnover=np.linspace(0.1, 0.15, 200), mda="")
    table = firms_consortium(rows, test_from=None, time=None, ignore="year", banks=1).banks[0].table
    table = table.assign(year=np.arange(200) * 4e7, mda="")
    samples = model.detector.samples(table, past=None, wanted=np.arange(200))
    names, pixels = (
        model.explain(samples).views["activation"].names,
        model.detector.encode(samples, model.facts)["pixels"],
    )
    assert np.corrcoef(pixels[:, names.index("staff_turnover")], rows.staff_turnover)[0, 1] > 0.98
    assert not pixels[:, [index for index, name in enumerate(names) if "wording" in name or "text" in name]].any()
    in_order = (
        names[16] == "wording: negative" and names[23] == "unemployment_rate" and names[39] == "meaning of the text"
    )
    assert in_order == (layout == "ordered")


@pytest.mark.parametrize("network", ["cnn-1d", "mlp"])
def test_the_other_networks_train_and_explain(firms_consortium, firms, network):
    consortium = firms_consortium(detector="sfg-2dcnn", network=network, modalities="financial", gray="drop")
    scores = federate(consortium, Progress()).outcome.model.score(firms.tail(40), explain=True)
    assert scores.score.nunique() > 30 and "activation" not in scores
