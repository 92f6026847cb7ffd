"""Lists image models of torchvision, timm, transformers, OpenCLIP, diffusers and Segmentation Models."""

from typing import Any

import torch
from torchvision import models

from .network import (
    CLASSES,
    Implementation,
    Inputs,
    Network,
    from_timm,
    from_torchvision,
    from_transformers,
    images,
    save_sorted,
)

STAGES = [24, 48, 96, 192]
DEPTHS = [1, 2, 4, 2]
TIMM_VIT: dict[str, Any] = {"img_size": 48, "patch_size": 16, "embed_dim": 48, "depth": 4, "num_heads": 3}
HF_VIT: dict[str, Any] = {
    "image_size": 48,
    "patch_size": 16,
    "hidden_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 3,
    "intermediate_size": 192,
    "layer_norm_eps": 1e-6,
}
SWIN: dict[str, Any] = {"embed_dim": 24, "depths": [2, 2, 4], "num_heads": [2, 3, 6]}
REGNET_X: dict[str, Any] = {"depths": [1, 2, 7, 12], "hidden_sizes": [32, 64, 160, 384], "groups_width": 16}
REGNET_Y: dict[str, Any] = {"depths": [1, 3, 6, 6], "hidden_sizes": [48, 104, 208, 440], "groups_width": 8}


def pooled(model: Any, image: torch.Tensor) -> Any:
    return model(image).pooler_output


def torchvision_convnext() -> Any:
    following = [*STAGES[1:], None]
    stages = [models.convnext.CNBlockConfig(*stage) for stage in zip(STAGES, following, DEPTHS, strict=True)]
    return models.ConvNeXt(stages, num_classes=CLASSES)


def torchvision_swin(**settings: Any) -> Implementation:
    def build() -> Any:
        return models.SwinTransformer([2, 2], **SWIN, window_size=[4, 4], num_classes=CLASSES, **settings)

    return Implementation("torchvision", build)


def open_clip() -> Any:
    import open_clip

    image = {"layers": 2, "width": 64, "head_width": 16, "patch_size": 16, "image_size": 48}
    text = {"layers": 2, "width": 40, "heads": 2, "context_length": 9, "vocab_size": 60}
    return open_clip.CLIP(40, image, text, quick_gelu=True)


def image_and_text() -> Inputs:
    ids = torch.randint(3, 59, (3, 9))
    ids[:, -1] = 59
    return torch.randn(3, 3, 48, 48), ids


def mix_transformer() -> Any:
    import segmentation_models_pytorch

    return segmentation_models_pytorch.encoders.get_encoder("mit_b0")


def diffusers_encoder() -> Any:
    from diffusers.models.autoencoders.vae import Encoder

    return Encoder(3, 4, ("DownEncoderBlock2D",) * 3, (32, 64, 64), double_z=False)


def chameleon_encoder() -> Any:
    """Builds the latent diffusion encoder, under its original names."""
    from transformers.models.chameleon import modeling_chameleon as chameleon

    config = chameleon.ChameleonVQVAEConfig(base_channels=32, channel_multiplier=[1, 2, 2], latent_channels=4)
    return chameleon.ChameleonVQVAEEncoder(config)


CONVOLUTIONAL = [
    Network(
        "ResNet-34",
        images(64),
        (
            from_torchvision("resnet34"),
            from_transformers("ResNetForImageClassification", layer_type="basic", hidden_sizes=[64, 128, 256, 512]),
        ),
    ),
    Network("ResNet-50", images(64), (from_timm("resnet50"), from_transformers("ResNetForImageClassification"))),
    Network(
        "RegNetX",
        images(64),
        (
            from_torchvision("regnet_x_400mf"),
            from_timm("regnetx_004_tv"),
            from_transformers(
                "RegNetForImageClassification", layer_type="x", **REGNET_X | {"hidden_sizes": [32, 64, 160, 400]}
            ),
        ),
    ),
    Network(
        "RegNetY",
        images(64),
        (from_timm("regnety_004"), from_transformers("RegNetForImageClassification", **REGNET_Y)),
    ),
    Network(
        "ConvNeXt",
        images(64),
        (
            Implementation("torchvision", torchvision_convnext),
            from_timm("convnext_atto", dims=STAGES, depths=DEPTHS),
            from_transformers("ConvNextForImageClassification", hidden_sizes=STAGES, depths=DEPTHS),
        ),
    ),
    Network(
        "ConvNeXt V2",
        images(64),
        (
            from_timm("convnextv2_tiny", dims=STAGES, depths=DEPTHS),
            from_transformers("ConvNextV2ForImageClassification", hidden_sizes=STAGES, depths=DEPTHS),
        ),
    ),
    Network(
        "MobileNet",
        images(64),
        (
            from_timm("mobilenetv1_100"),
            from_transformers("MobileNetV1ForImageClassification", tf_padding=False, layer_norm_eps=1e-5),
        ),
    ),
    Network(
        "MobileNetV2",
        images(64),
        (
            from_timm("mobilenetv2_100"),
            from_transformers("MobileNetV2ForImageClassification", tf_padding=False, layer_norm_eps=1e-5),
        ),
    ),
    Network(
        "MobileNetV3",
        images(64),
        (from_torchvision("mobilenet_v3_large"), from_timm("mobilenetv3_large_100", bn_eps=1e-3)),
    ),
    Network("MnasNet", images(64), (from_torchvision("mnasnet1_0"), from_timm("mnasnet_100"))),
    Network("EfficientNet-B1", images(64), (from_torchvision("efficientnet_b1"), from_timm("efficientnet_b1"))),
    Network(
        "EfficientNetV2",
        images(64),
        (from_torchvision("efficientnet_v2_s"), from_timm("efficientnetv2_s", bn_eps=1e-3)),
    ),
    Network(
        "BiT",
        images(64),
        (from_timm("resnetv2_50x1_bit"), from_transformers("BitForImageClassification")),
    ),
    Network(
        "Latent diffusion encoder",
        images(16),
        (Implementation("diffusers", diffusers_encoder, save_sorted), Implementation("Chameleon", chameleon_encoder)),
    ),
]

TRANSFORMERS = [
    Network(
        "ViT",
        images(48),
        (
            Implementation("torchvision", lambda: models.VisionTransformer(48, 16, 4, 3, 48, 192, num_classes=CLASSES)),
            from_timm("vit_base_patch16_224", **TIMM_VIT),
            from_transformers("ViTForImageClassification", **HF_VIT),
        ),
    ),
    Network(
        "DeiT",
        images(48),
        (
            from_timm("deit_tiny_distilled_patch16_224", **TIMM_VIT),
            from_transformers("DeiTForImageClassificationWithTeacher", **HF_VIT),
        ),
    ),
    Network(
        "BEiT",
        images(48),
        (
            from_timm("beit_base_patch16_224", **TIMM_VIT),
            from_transformers("BeitForImageClassification", use_relative_position_bias=True, **HF_VIT),
        ),
    ),
    Network(
        "CLIP's image tower",
        images(48),
        (
            from_timm("vit_base_patch16_clip_224", num_classes=0, **TIMM_VIT),
            from_transformers("CLIPVisionModel", pooled, hidden_act="gelu", **HF_VIT | {"layer_norm_eps": 1e-5}),
        ),
    ),
    Network(
        "SigLIP's image tower",
        images(48),
        (
            from_timm("vit_base_patch16_siglip_224", num_classes=0, **TIMM_VIT),
            from_transformers("SiglipVisionModel", pooled, hidden_act="gelu", **HF_VIT),
        ),
    ),
    Network(
        "CLIP",
        image_and_text,
        (
            Implementation("OpenCLIP", open_clip, output=lambda model, *inputs: model.get_logits(*inputs)[0]),
            from_transformers(
                "CLIPModel",
                lambda model, image, ids: model(ids, image).logits_per_image,
                projection_dim=40,
                vision_config={
                    "image_size": 48,
                    "patch_size": 16,
                    "hidden_size": 64,
                    "intermediate_size": 256,
                    "num_hidden_layers": 2,
                    "num_attention_heads": 4,
                },
                text_config={
                    "vocab_size": 60,
                    "max_position_embeddings": 9,
                    "hidden_size": 40,
                    "intermediate_size": 160,
                    "num_hidden_layers": 2,
                    "num_attention_heads": 2,
                    "bos_token_id": 0,
                    "eos_token_id": 59,
                },
            ),
        ),
    ),
    Network(
        "Swin",
        images(64),
        (
            torchvision_swin(),
            from_timm("swin_small_patch4_window7_224", img_size=64, patch_size=2, window_size=4, **SWIN),
            from_transformers("SwinForImageClassification", image_size=64, patch_size=2, window_size=4, **SWIN),
        ),
    ),
    Network(
        "Swin V2",
        images(64),
        (
            from_timm("swinv2_tiny_window8_256", img_size=64, patch_size=2, window_size=4, **SWIN),
            from_transformers("Swinv2ForImageClassification", image_size=64, patch_size=2, window_size=4, **SWIN),
        ),
    ),
    Network(
        "PVT v2",
        images(64),
        (from_timm("pvt_v2_b0"), from_transformers("PvtV2ForImageClassification")),
    ),
    Network(
        "FocalNet",
        images(64),
        (
            from_timm("focalnet_tiny_srf"),
            from_transformers("FocalNetForImageClassification", image_size=64),
        ),
    ),
    Network(
        "MobileViT",
        images(64),
        (from_timm("mobilevit_s"), from_transformers("MobileViTForImageClassification", image_size=64)),
    ),
    Network(
        "SegFormer's encoder",
        images(64),
        (
            Implementation("Segmentation Models", mix_transformer, output=lambda model, image: model(image)[-1]),
            from_transformers("SegformerModel"),
        ),
    ),
]
NETWORKS = CONVOLUTIONAL + TRANSFORMERS
