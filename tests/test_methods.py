"""Every pooling on every backbone, and the methods at their edges."""

from itertools import combinations

import pytest
import torch
import torch.nn.functional as F

from medlit import MedlitError
from medlit.methods.backbones import SHORT_NAMES, Backbone
from medlit.methods.cgad.classifier import DiffusionClassifier
from medlit.methods.dvpp.pyramid import DVPP, VARIANTS
from medlit.methods.dvpp.rivals import POOLINGS
from medlit.methods.registry import METHODS, build_model
from medlit.methods.ugpl.patches import PatchExtractor

SELECTORS = ["mask", "gaussian", "distance", "random", "fixed"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module", params=[*((name, 2) for name in SHORT_NAMES), ("resnet18", 3)], ids=str)
def backbone(request):
    name, dims = request.param
    backbone = Backbone(name, 64 if dims == 2 else 32, dims, pretrained=False)
    backbone.freeze(2)
    return backbone


def small(method, size=64, n_classes=3, **options):
    return build_model(method, Backbone("test_resnet", size, pretrained=False), n_classes, **options)


def step(model, images, labels):
    model.zero_grad()
    terms = model.loss(model.train()(images), labels)
    sum(terms.values()).backward()
    assert all(term.isfinite() for term in terms.values())
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.requires_grad)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_every_pooling_trains_a_step_on_every_backbone(backbone, pooling):
    model = build_model("plain", backbone, 2, pooling=pooling)
    step(model, torch.rand(2, 1, *[backbone.size] * backbone.dims), torch.tensor([0, 1]))
    assert any(w.grad.any() for w in backbone.parameters() if w.requires_grad)


@pytest.mark.parametrize("method", ["ugpl", "cgad", "combined"])
def test_every_method_takes_every_backbone_or_refuses_volumes(backbone, method):
    if backbone.dims == 3:
        with pytest.raises(MedlitError, match=f"--method {method} has no 3D form"):
            build_model(method, backbone, 2)
    else:
        step(build_model(method, backbone, 2), torch.rand(2, 3, 64, 64), torch.tensor([0, 1]))


@pytest.mark.parametrize("shape", [(10, 7, 7), (3, 1, 2), (7, 3, 2, 5)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_dvpp_matches_its_equations_written_with_adaptive_pooling(variant, shape):
    x, layer = torch.randn(2, *shape), DVPP(variant)
    pool = F.adaptive_avg_pool2d if len(shape) == 3 else F.adaptive_avg_pool3d

    def sp(n):
        return torch.cat([pool(x, s).flatten(2) for s in range(1, n + 1)], 2)

    def ccp(table, n):
        return torch.cat([F.adaptive_avg_pool1d(table.mT, s).mT for s in range(1, n + 1)], 1)

    expected = {
        "ser": [ccp(sp(3), 4)],
        "s-ser": [ccp(sp(3), 4), sp(2)],
        "c-ser": [ccp(sp(4), 2), ccp(x.flatten(2), 3)],
        "par": [sp(1), ccp(x.flatten(2), 3)],
        "twins": [ccp(sp(3), 4), ccp(x.flatten(2), 3), sp(4)],
    }[variant]
    assert torch.allclose(layer(x), torch.cat([part.flatten(1) for part in expected], 1), atol=1e-5)


def naive_corners(heat, side, size, count, margin, selector):
    heat = (heat - heat.min()) / (heat.max() - heat.min() + 1e-6)
    large = F.interpolate(heat[None, None], side, mode="bilinear")[0, 0]
    span, reach, chosen = range(side - size + 1), size + margin, []
    means = {(r, c): large[r : r + size, c : c + size].mean().item() for r in span for c in span}

    def score(corner):
        value, gaps = means[corner], [(corner[0] - r, corner[1] - c) for r, c in chosen]
        if selector == "distance":
            return value + min(((dy**2 + dx**2) ** 0.5 / side for dy, dx in gaps), default=0)
        for dy, dx in [gap for gap in gaps if max(map(abs, gap)) < reach]:
            bell = torch.e ** (-(dy**2 + dx**2) / (2 * (reach / 2) ** 2))
            value = value * (1 - bell) if selector == "gaussian" else -1
        return value

    for _ in range(count):
        chosen.append(max(means, key=score))
    return chosen


@pytest.mark.parametrize("selector", SELECTORS[:3])
def test_the_extractor_agrees_with_a_naive_loop(selector):
    maps = torch.rand(6, 5, 5)
    boxes = PatchExtractor(8, 3, selector, margin=2).eval()(torch.rand(6, 1, 40, 40), maps)[1]
    for heat, own in zip(maps, (40 * boxes).round().long().tolist(), strict=True):
        assert [(y0, x0) for x0, y0, _, _ in own] == naive_corners(heat, 40, 8, 3, 2, selector)


@pytest.mark.parametrize("flat", [False, True])
def test_default_boxes_keep_apart(flat):
    maps = torch.ones(20, 4, 4) if flat else torch.rand(20, 4, 4)
    for own in (96 * PatchExtractor(16, 4, margin=3)(torch.rand(20, 1, 96, 96), maps)[1]).round():
        assert all((a[:2] - b[:2]).abs().max() >= 19 for a, b in combinations(own, 2))


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("size, count", [(64, 2), (16, 30), (8, 1)])
@pytest.mark.parametrize("training", [False, True])
def test_awkward_patches_stay_inside_the_image(selector, size, count, training):
    extractor, images = PatchExtractor(size, count, selector).train(training), torch.rand(2, 1, 24, 40)
    maps = torch.stack([torch.zeros(3, 3), torch.rand(3, 3)])
    patches, boxes = extractor(images, maps)
    assert patches.shape == (2, count, 1, size, size) and patches.isfinite().all()
    assert boxes.min() >= 0 and boxes.max() <= 1 and (boxes[..., 2:] > boxes[..., :2]).all()
    assert training or torch.equal(extractor(images[1:], maps[1:])[1], boxes[1:])


@pytest.mark.parametrize("method", METHODS)
def test_an_answer_does_not_depend_on_its_batch(method):
    model, images = small(method), torch.rand(5, 3, 64, 64)
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)  # some layers start at zero
    for _ in range(30):
        model(images)  # until batch normalisation has settled, an untrained network gives every image one answer
    together = model.eval()(images)
    assert together["logits"].std(0).max() > 1e-2
    for name, alone in model(images[3:4]).items():
        assert torch.allclose(alone[0], together[name][3], atol=1e-4), name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "method, options",
    [
        ("ugpl", {"patches": 1, "patch_size": 96}),
        ("ugpl", {"zoom": 2, "guide": "uncertainty", "evidential": 0}),
        ("cgad", {"region_size": 96}),
        ("cgad", {"anchored": False, "cgani": False, "hpcm": False, "idcr": False}),
        ("combined", {"early_exit": True}),
    ],
)
def test_one_blank_image_of_two_classes_in_half_precision(method, options, dtype):
    model = small(method, n_classes=2, **options)
    images = torch.zeros(1, 1, model.input_size, model.input_size)
    for training in (True, False):
        with torch.autocast("cpu", dtype):
            outputs = {name: value.float() for name, value in model.train(training)(images).items()}
        assert all(value.isfinite().all() for value in outputs.values())
        assert all(term.isfinite() for term in model.loss(outputs, torch.tensor([1])).values())


@pytest.mark.parametrize("anchored", [True, False])
def test_a_prior_that_is_certain_and_wrong(anchored):
    classifier, prior = DiffusionClassifier(4, 2, anchored=anchored), torch.tensor([[1.0, 0.0]])
    terms = classifier.loss(torch.rand(1, 4), prior, torch.tensor([1]), [prior, prior])
    sum(terms.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in classifier.parameters())
    probabilities, _ = classifier(torch.rand(1, 4), prior)
    assert probabilities.min() > 0 and torch.isclose(probabilities.sum(), torch.tensor(1.0))


def test_the_early_exit_is_set_above_every_changed_answer():
    model, whole = small("ugpl", n_classes=2, early_exit=True), torch.tensor([[0.99, 0.01], [0.95, 0.05]]).log()
    assert model.tune({"logits_global": whole, "logits_fused": torch.eye(2)})
    assert model.exit_above.item() == pytest.approx(0.95)


@pytest.mark.parametrize(
    "method, options, words",
    [
        ("ugpl", {"patches": 0}, "Cannot cut 0 patches"),
        ("ugpl", {"patch_size": 4}, "patch_size of 16"),
        ("ugpl", {"weighting": "C11"}, "C11"),
        ("cgad", {"steps": 0}, "steps must be from 1 to 1000"),
        ("cgad", {"steps": 1001}, "steps must be from 1 to 1000"),
        ("dvpp", {"variant": "ser", "levels": [0, 0]}, "not all 0"),
        ("plain", {"pooling": "median"}, "Unknown pooling 'median'"),
        ("plain", {"levels": [1, 2]}, "Unknown setting 'levels'"),
    ],
)
def test_settings_that_cannot_work(method, options, words):
    with pytest.raises(MedlitError, match=words):
        small(method, **options)


@pytest.mark.parametrize("size, dims", [(32, 2), (64, 2), (32, 3), (48, 3)])
def test_bfloat16_gradients_point_the_same_way_on_thin_maps(size, dims):
    backbone, images = Backbone("resnet10t", size, dims, pretrained=False).eval(), torch.rand(2, 1, *[size] * dims)
    for weight in backbone.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    kernels, found = [weight for weight in backbone.parameters() if weight.ndim > 1], []
    for half in (False, True):
        with torch.autocast("cpu", enabled=half):
            maps = backbone(images)[0]
        found.append(torch.autograd.grad(maps.square().mean(), kernels))
    assert all(F.cosine_similarity(a.flatten(), b.flatten(), 0, 1e-30) > 0.9 for a, b in zip(*found, strict=True))
