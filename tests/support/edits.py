"""The ways in which a photo is copied on the web. Each takes an image and a random generator."""

from PIL import Image, ImageDraw, ImageFont, ImageOps

from tests.support.data import encoded


def watermarked(image, chance):
    layer, font = Image.new("RGBA", image.size), ImageFont.load_default(int(image.width * chance.uniform(0.07, 0.13)))
    corner = (image.width * chance.uniform(0.05, 0.3), image.height * chance.uniform(0.1, 0.8))
    text = chance.choice(["© stockphoto", "SAMPLE", "photobank.com", "PREVIEW"])
    ImageDraw.Draw(layer).text(corner, text, (255, 255, 255, chance.randint(130, 230)), font)
    return encoded(Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB"), quality=90)


def cropped(image, chance):
    left, top, right, bottom = (chance.uniform(0, 0.08) * side for side in image.size * 2)
    return encoded(image.crop((left, top, image.width - right, image.height - bottom)), quality=90)


def resized(image, chance):
    share = chance.uniform(1 / 3, 0.8)
    return encoded(image.resize([round(side * share) for side in image.size]), quality=90)


def text_card(chance):
    """Not a copy: one of many images that share a layout and differ only in their words."""
    words = ["dream", "work", "love", "life", "never", "always", "today", "better", "small", "great", "kind", "hope"]
    card = Image.new("RGB", (480, 360), "white")
    draw = ImageDraw.Draw(card)
    draw.rectangle((0, 0, 480, 60), "navy")
    lines = "\n".join(" ".join(chance.sample(words, 3)) for _ in range(3))
    draw.multiline_text((240, 200), lines, "black", ImageFont.load_default(36), "mm", align="center")
    return encoded(card, quality=90)


EDITS = {
    "mirrored": lambda image, _: encoded(ImageOps.mirror(image), quality=90),
    "watermarked": watermarked,
    "resized": resized,
    "recompressed": lambda image, chance: encoded(image, quality=chance.randint(25, 75)),
    "cropped": cropped,
}
