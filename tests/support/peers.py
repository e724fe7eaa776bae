"""Other projects' readers, pointed at what we write."""

import open_clip
from open_clip_train.data import get_wds_dataset
from open_clip_train.params import parse_args


def captions_in_open_clip_loader(shard, samples):
    flags = f"--dataset-type webdataset --val-num-samples {samples} --batch-size {samples} --workers 1"
    arguments = parse_args(["--val-data", str(shard), *flags.split()])
    arguments.world_size = 1
    transform = open_clip.image_transform(224, is_train=False)
    data = get_wds_dataset(
        arguments,
        transform,
        is_train=False,
        tokenizer=open_clip.get_tokenizer("ViT-B-32"),
        model_traits=open_clip.CLIP.traits,
    )
    (batch,) = data.dataloader.pipeline[0]
    assert batch["image"].shape == (samples, 3, 224, 224)
    return [
        open_clip.decode(ids).partition("<end_of_text>")[0].removeprefix("<start_of_text>").strip()
        for ids in batch["text"]
    ]


def captions_in_an_epoch_of_training(pattern, samples):
    flags = f"--dataset-type webdataset --train-num-samples {samples} --batch-size {samples} --workers 1"
    arguments = parse_args(["--train-data", pattern, *flags.split()])
    arguments.world_size = 1
    tokenizer, transform = open_clip.get_tokenizer("ViT-B-32"), open_clip.image_transform(224, is_train=True)
    data = get_wds_dataset(arguments, transform, is_train=True, tokenizer=tokenizer, model_traits=open_clip.CLIP.traits)
    batch = next(iter(data.dataloader.pipeline[0]))
    return [
        open_clip.decode(ids).partition("<end_of_text>")[0].removeprefix("<start_of_text>").strip()
        for ids in batch["text"]
    ]
