"""Models that PyTorch's own tools have quantized: torchao's quantize_, and fake quantization after QAT."""

import re

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torch.ao import quantization
from torchao.quantization import MappingType, PerAxis, PerGroup, PerTensor
from torchao.quantization.qat import IntxFakeQuantizeConfig, QATConfig
from torchao.utils import unwrap_tensor_subclass

from harness import NPU, hexcast, hexcast_error, needs_emulator, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore")

ASYMMETRIC = MappingType.ASYMMETRIC
FOUR_BITS = {"weight_dtype": torch.int4, "weight_granularity": PerGroup(32)}
STATIC = {"act_quant_scale": torch.tensor([[[0.03]]]), "granularity": PerTensor()}

# Each configuration, with the type that its weights must have in a program for the CPU.
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), "int8{axis=0}"),
    "int8 per tensor": (ao.Int8WeightOnlyConfig(granularity=PerTensor()), "int8{axis=0}"),
    "int8 in groups": (ao.Int8WeightOnlyConfig(granularity=PerGroup(32)), "int8{block=32}"),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, PerAxis(0)), "int4{axis=0}"),
    "int4 in groups": (ao.IntxWeightOnlyConfig(torch.int4, PerGroup(32)), "int4{block=32}"),
    "int4 in short groups": (ao.IntxWeightOnlyConfig(torch.int4, PerGroup(16)), "int4{block=16}"),
    "uneven int4 in groups": (ao.IntxWeightOnlyConfig(torch.int4, PerGroup(32), ASYMMETRIC), "int4{block=32}"),
    "uneven int8": (ao.IntxWeightOnlyConfig(torch.int8, PerAxis(0), ASYMMETRIC), "int8{axis=0}"),
    "int2 in groups": (ao.IntxWeightOnlyConfig(torch.int2, PerGroup(32)), "int4{block=32}"),
    "int6 in groups": (ao.IntxWeightOnlyConfig(torch.int6, PerGroup(32)), "int8{block=32}"),
    "8da8w": (ao.Int8DynamicActivationInt8WeightConfig(), "int8{axis=0}"),
    "8da8w per tensor": (ao.Int8DynamicActivationInt8WeightConfig(granularity=PerTensor()), "int8{axis=0}"),
    "uneven 8da8w": (ao.Int8DynamicActivationInt8WeightConfig(ASYMMETRIC), "int8{axis=0}"),
    "8sa8w": (ao.Int8StaticActivationInt8WeightConfig(**STATIC), "int8{axis=0}"),
    "8da4w": (ao.Int8DynamicActivationIntxWeightConfig(**FOUR_BITS), "int4{block=32}"),
    "uneven 8da4w": (
        ao.Int8DynamicActivationIntxWeightConfig(**FOUR_BITS, weight_mapping_type=ASYMMETRIC),
        "int4{block=32}",
    ),
    "8da4w before convert": (
        QATConfig(ao.Int8DynamicActivationIntxWeightConfig(**FOUR_BITS), step="prepare"),
        "int4{block=32}",
    ),
    "float zero points before convert": (QATConfig(ao.Int4WeightOnlyConfig(32), step="prepare"), "int4{block=32}"),
    "int4 before convert": (
        QATConfig(weight_config=IntxFakeQuantizeConfig(torch.int4, "per_channel"), step="prepare"),
        "int4{axis=0}",
    ),
}


def mlp(config, dtype=torch.float32):
    net = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 40, bias=False)).to(dtype).eval()
    ao.quantize_(net, config)
    return net


def graph_of(case):
    return hexcast("inspect", case.program, "--graph").stdout


def weight_types(case):
    """The types of the quantized weights, without their shapes."""
    return [dtype + form for dtype, form in re.findall(r"\b(int[48])\[[\d,]+\](\{\w+=\d+\})", graph_of(case))]


def check_on_other_inputs(case, model, x, min_db):
    import hexcast as package

    with torch.no_grad():
        assert sqnr_db(model(x).numpy(), package.load(case.program)(x.numpy())) >= min_db


@pytest.mark.parametrize("name", CONFIGS)
def test_torchao_weights_stay_quantized(export, name):
    config, weight_type = CONFIGS[name]
    net = mlp(config)
    case = export(net, torch.randn(2, 5, 64))
    case.check(min_db=70)
    assert weight_types(case) == [weight_type] * 2
    assert ("rounds_input=3" in graph_of(case)) == bool(re.search("8[ds]a", name))
    check_on_other_inputs(case, net, 2 * torch.rand(2, 5, 64), 60)


@pytest.mark.parametrize("name", ["int8", "uneven 8da8w", "8da4w"])
@pytest.mark.parametrize("form", ["unwrapped", "decomposed"])
def test_other_forms_of_export(export, name, form):
    config, weight_type = CONFIGS[name]
    net = unwrap_tensor_subclass(mlp(config)) if form == "unwrapped" else mlp(config)
    case = export(net, torch.randn(1, 64), decompose=form == "decomposed")
    case.check(min_db=70)
    assert weight_types(case) == [weight_type] * 2


@needs_emulator
@pytest.mark.parametrize(
    "name",
    [
        "int8",
        "int4",
        "int8 in groups",
        "uneven int4 in groups",
        "uneven 8da8w",
        "8sa8w",
        "8da4w",
        "8da4w before convert",
    ],
)
def test_a_torchao_model_is_one_npu_graph(export, name):
    config, weight_type = CONFIGS[name]
    case = export(mlp(config), torch.randn(2, 5, 64))
    assert case.check(*NPU, "--require-npu", min_db=35)["npu_partitions"] == 1
    assert weight_types(case) == [weight_type.replace("int4", "int8") if "uneven" in name else weight_type] * 2


@needs_emulator
def test_the_check_allows_for_a_models_own_rounding(export):
    """One huge feature, which the layer ignores, makes the others round coarsely. The NPU does not round them."""
    net = nn.Sequential(nn.Linear(64, 64))
    net[0].weight.data[:, 0] = 0
    ao.quantize_(net, CONFIGS["8da8w"][0])
    case = export(net, torch.randn(8, 64).index_fill(1, torch.tensor(0), 100))
    report = case.compile(*NPU)
    assert 10 < report["sqnr_db"] < 20
    assert "own rounding" in report["warnings"][0]
    case.compile(*NPU, "--min-sqnr", 20, status=3)


@needs_emulator
def test_a_models_own_rounding_hides_no_fault(export):
    """fp16 loses the result's low bits beside a large offset. That is more noise than the model's rounding makes."""

    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(64, 64)
            self.layer.weight.data[:, 0] = 0

        def forward(self, x, offset):
            return (self.layer(x) + offset).abs() - offset

    ao.quantize_(net := Offset(), CONFIGS["8da8w"][0])
    case = export(net, (torch.randn(8, 64).index_fill(1, torch.tensor(0), 100), 600 + torch.rand(8, 64)))
    case.compile(*NPU, status=3)


def test_a_module_after_qat_compiles_from_python(tmp_path):
    import hexcast as package

    base = ao.Int8DynamicActivationIntxWeightConfig(**FOUR_BITS)
    net, x = mlp(QATConfig(base, step="prepare")), torch.randn(3, 64)
    ao.quantize_(net, QATConfig(base, step="convert"))
    program = package.compile(net, (torch.randn(3, 64),))
    assert sqnr_db(net(x).detach().numpy(), program(x.numpy())) >= 60


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("form", [lambda net: net, unwrap_tensor_subclass])
def test_float8_weights_are_read_exactly(export, dtype, form):
    export(form(mlp(ao.Float8WeightOnlyConfig(dtype))), torch.randn(4, 64)).check(min_db=120)


def test_atens_product_with_int8_weights(export):
    weight, scales = torch.randint(-128, 128, (16, 64), dtype=torch.int8), torch.rand(16)
    case = export(lambda x: torch._weight_int8pack_mm(x, weight, scales), torch.randn(4, 64))
    case.check()
    assert weight_types(case) == ["int8{axis=0}"]


def test_a_bfloat16_model_keeps_its_quantized_weights(export):
    case = export(mlp(CONFIGS["int4 in groups"][0], torch.bfloat16), torch.randn(4, 64, dtype=torch.bfloat16))
    case.check(min_db=35)
    assert weight_types(case) == ["int4{block=32}"] * 2


@pytest.mark.parametrize("name", ["uneven 8da8w", "8da4w before convert"])
def test_a_bfloat16_model_still_quantizes_inside_its_layers(export, name):
    case = export(mlp(CONFIGS[name][0], torch.bfloat16), torch.randn(4, 64, dtype=torch.bfloat16))
    case.check(min_db=33)
    assert graph_of(case).count("rounds_input=3") == 2


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 64), nn.Linear(64, 50)

    @torch.no_grad()
    def forward(self, tokens):
        return self.head(self.table(tokens))


@pytest.mark.parametrize("name", ["int4 in groups", "uneven int4 in groups", "uneven int8"])
@pytest.mark.parametrize("flags", [(), pytest.param(NPU, marks=needs_emulator)])
def test_embeddings_stay_quantized(export, name, flags):
    config, weight_type = CONFIGS[name]
    net = Language().eval()
    ao.quantize_(net, config, lambda module, _: isinstance(module, nn.Embedding | nn.Linear))
    case = export(net, torch.randint(50, (2, 7)))
    assert not case.check(*flags, min_db=45 if flags else 80).get("cpu_nodes") or not flags
    assert weight_types(case)[0] == weight_type


def convolutions():
    return nn.Sequential(
        quantization.QuantStub(),
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64, 8),
        quantization.DeQuantStub(),
    )


def trained(flow):
    """A model that QAT has prepared, and whose observers have seen data. They are still on."""
    net, x = convolutions().train(), torch.randn(8, 3, 8, 8)
    net[2].weight.data.uniform_(0.5, 2)
    if flow == "fx":
        from torch.ao.quantization.quantize_fx import prepare_qat_fx

        net = prepare_qat_fx(net, quantization.get_default_qat_qconfig_mapping("qnnpack"), (x,))
    else:
        net = quantization.fuse_modules_qat(net, ["1", "2", "3"])
        net.qconfig = quantization.get_default_qat_qconfig(flow)
        quantization.prepare_qat(net, inplace=True)
    net(x)
    return net.eval()


def observed_scales(net):
    found = [module.scale for module in net.modules() if isinstance(module, quantization.FakeQuantizeBase)]
    return {float(f"{scale.item():g}") for scale in found if scale.numel() == 1}


@pytest.mark.parametrize("flow", ["qnnpack", "x86", "fx"])
@pytest.mark.parametrize("flags", [(), pytest.param((*NPU, "--require-npu"), marks=needs_emulator)])
def test_a_fake_quantized_model_keeps_its_scales(export, flow, flags):
    net = trained(flow).apply(quantization.disable_observer)
    case = export(net, torch.randn(2, 3, 8, 8))
    case.compile(*flags)
    step = [module.scale for module in net.modules() if isinstance(module, quantization.FakeQuantizeBase)][-1].item()
    assert abs(case.run()["output_0"] - case.expected["output_0"]).max() <= (2.1 if flags else 1.1) * step
    text = graph_of(case)
    assert {float(scale) for scale in re.findall(r"scale=([\d.e-]+)", text)} <= observed_scales(net)
    assert len(re.findall(r"= (?:conv|linear)\(.*: uint8", text)) == 3
    assert len(re.findall(r"= .*: float32", text)) == (4 if flags else 2)  # the ports


@needs_emulator
def test_default_quantization_aware_training(export):
    net = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU())
    net.qconfig = quantization.get_default_qat_qconfig("qnnpack")
    quantization.prepare_qat(net, inplace=True)(torch.randn(4, 3, 8, 8))
    case = export(net.apply(quantization.disable_observer).eval(), torch.randn(1, 3, 8, 8))
    assert case.check(*NPU, "--require-npu", min_db=31)["npu_partitions"] == 1


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("limits", [(0, 255), (-128, 127), (0, 127), (-8, 7)])
def test_the_fused_observer_gives_pytorchs_grid(export, symmetric, limits):
    """Its ranges include some that are one-sided, empty or tiny."""
    least = torch.tensor([-1.3, 0.2, -2.0, 0, -1e-4, -0.01, 0, -3e-4])
    most = torch.tensor([0.7, 1.9, -0.5, 0, 2e-4, 3.1, 1e-3, 0])

    def observe(x):
        switches, stale = (torch.tensor([0]), torch.tensor([1])), (torch.ones(8), torch.zeros(8, dtype=torch.int32))
        return torch.fused_moving_avg_obs_fake_quant(
            x, *switches, least, most, *stale, 0.01, *limits, 0, True, symmetric
        )

    case = export(observe, torch.randn(8, 200) * (most - least + 1e-4)[:, None])
    case.compile()
    assert (case.run()["output_0"] == case.expected["output_0"]).all()


def test_python_exports_unfused_fake_quantizers():
    import hexcast as package

    net, x = convolutions().train(), torch.randn(2, 3, 8, 8)
    net.qconfig = quantization.default_qat_qconfig
    quantization.prepare_qat(net, inplace=True)(x)
    with pytest.raises(package.Error, match="disable_observer"):
        package.compile(net.eval(), (x,))
    program = package.compile(net.apply(quantization.disable_observer), (x,))
    assert sqnr_db(net(x).detach().numpy(), program(x.numpy())) >= 35
    assert isinstance(net[0].activation_post_process.observer_enabled, torch.Tensor)


def test_a_model_that_pt2e_prepared_for_qat(export):
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(is_qat=True))
    x = torch.randn(2, 3, 8, 8)
    net = prepare_qat_pt2e(torch.export.export(convolutions()[1:-1].train(), (x,)).module(), quantizer)
    net(x)
    case = export(pt2e.move_exported_model_to_eval(net.apply(pt2e.disable_observer)), x)
    case.check(min_db=35)
    assert weight_types(case) == ["int8{axis=0}"] * 3


def test_observers_that_are_on_are_refused(export):
    case = export(trained("qnnpack"), torch.randn(2, 3, 8, 8))
    assert "disable_observer" in hexcast_error("compile", case.model, "-o", case.program)["message"]
