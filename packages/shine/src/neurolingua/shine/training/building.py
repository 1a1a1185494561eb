"""Making the decoder that a fit starts from: new, or from a pretrained one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from neurolingua.common.decoding.finetuning import Earlier, absent_subjects
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.processes import once
from neurolingua.neurodata.errors import InputError
from neurolingua.shine.decoding.blend import Blend, Outputs
from neurolingua.shine.decoding.decoder import Decoder
from neurolingua.shine.decoding.linear import LinearPath
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.shine import Network, NoNetwork, Shine
from neurolingua.shine.training.datamodule import ShineDataModule


def build_decoder(
    settings: Mapping[str, Any], data: ShineDataModule, checkpoint: Checkpoint | None
) -> Decoder:
    """Make the network and fit the linear path, continuing those of any ``checkpoint``.

    ``settings`` are the arguments of `ShineModule`.
    """
    pretrained = Decoder.from_checkpoint(checkpoint) if checkpoint else None
    if pretrained:
        check_targets(pretrained, data)
    network = _build_network(settings, data, pretrained.network if pretrained else None)
    hop = max(1, round(data.window * (1 - settings["overlap"])))
    decoder = Decoder(network, data.input_spec, data.window, hop, data.kinds)
    if settings["linear"]:
        pairs, start = (
            (data.pairs("train"), data.pairs("val")),
            pretrained.linear if pretrained else None,
        )
        linear = once(lambda: LinearPath.fit(*pairs, data.sfreq, start))
        decoder = replace(decoder, linear=linear)
        if "speech" in data.kinds and not decoder.has_network:  # no epoch will set the threshold
            val = [
                Outputs(subject, [linear.predict(signal, subject)], target.read())
                for _, subject, signal, target in data.examples("val")
            ]
            decoder = replace(decoder, blend=Blend.choose(val, data.kinds))
    if not (checkpoint and pretrained):
        return decoder
    absent = absent_subjects(data.input_spec.subjects, data.split)
    earlier = Earlier.keep(checkpoint, absent, Decoder.from_checkpoint)
    if decoder.has_network and bool(pretrained.linear) == settings["linear"]:
        decoder = replace(decoder, blend=pretrained.blend, generic_blend=pretrained.generic_blend)
    return replace(decoder, earlier=earlier)


def check_targets(decoder: Decoder, data: ShineDataModule) -> None:
    """Refuse data with other kinds of target than the decoder's."""
    if decoder.targets != data.kinds:
        own, given = (" and ".join(kinds) for kinds in (decoder.targets, data.kinds))
        raise InputError(f"The model's targets are {own}, and the data's {given}.")


def _build_network(
    settings: Mapping[str, Any], data: ShineDataModule, pretrained: Network | None
) -> Network:
    shape = data.input_spec.n_chans, data.n_outputs
    if settings["network"] == "shine":
        width = settings["width"] or (pretrained.settings.get("width") if pretrained else None)
        options = {name: settings[name] for name in ("dropout", "attention_dropout")}
        options["ablations"] = settings["ablations"] or ()
        network: Network = Shine(*shape, width or data.sizes.width, **options)
    else:
        network = NETWORKS.get(settings["network"], NoNetwork)(*shape)
    if pretrained:
        try:
            network.load_state_dict(pretrained.state_dict())
        except RuntimeError:
            raise InputError(
                "Fine-tuning keeps the run's network, width and ablations. Leave them out."
            ) from None
    return network
