"""Long texts of many kinds, from Python's own files, the system's translations and a seeded generator."""

import base64
import gettext
import json
import random
import sysconfig
import uuid
from pathlib import Path
from pydoc_data.topics import topics

LANGUAGES = (
    "ar bg bn cs de el es fa fi fr he hi hy id it ja ka km ko nl pl pt ru sv ta th tr uk vi zh_CN zh_TW"
)
EMOJI = "😀😂🥰😎🤔👍🙏🎉🔥🚀💡📦🌍🍕🐶✅❤️⭐"

# Written for these tests, so that no rate was fitted to them.
ENGLISH = (
    "The harbour was quiet when the last ferry came in, and the passengers, who had been travelling since "
    "dawn, stood about on the quay without saying much. A customs officer walked along the line with a "
    "lantern. He asked each of them where they had come from and how long they meant to stay, although "
    "everybody understood that the answers would never be written down. By midnight the town had absorbed "
    "them completely, as it had absorbed the merchants, pilgrims and soldiers of earlier centuries.\n\n"
)
CHINESE = (
    "傍晚的时候，最后一班渡轮靠岸了。旅客们从清晨就开始赶路，这时都安静地站在码头上，很少有人说话。"
    "一位海关人员提着灯沿着队伍慢慢走过，问每个人从哪里来，打算住多久。到了半夜，这座小城已经把他们全部接纳了，"
    "就像几百年来接纳那些商人和士兵一样。第二天早上，市场照常开门，街道上又充满了叫卖的声音。"
)
ARABIC = (
    "كان الميناء هادئا عندما وصلت العبارة الأخيرة، ووقف المسافرون على الرصيف دون أن يتحدثوا كثيرا. "
    "مشى موظف الجمارك بجانب الصف وهو يحمل مصباحا، وسأل كل واحد منهم من أين جاء وكم ينوي أن يبقى. "
    "وفي صباح اليوم التالي فتحت السوق أبوابها كالعادة وامتلأت الشوارع بأصوات الباعة. "
)


def _chunks(text, count, size=4000):
    step = max(size, len(text) // count)
    return [text[at : at + size] for at in range(0, len(text) - size + 1, step)][:count]


def source_code(pattern):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob(pattern))
    return "".join(path.read_text(encoding="utf-8") for path in files)


def records(rng, count):
    words = ENGLISH.split()
    return [
        {
            "id": str(uuid.UUID(int=rng.getrandbits(128))) if index % 3 == 0 else rng.randrange(10**6),
            "customer_name": rng.choice(words).title(),
            "createdAt": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}T10:{rng.randint(10, 59)}:00Z",
            "total": round(rng.uniform(1, 900), 2),
            "tags": rng.sample(words, 2),
            "note": " ".join(rng.sample(words, 6)),
            "paid": rng.random() < 0.5,
        }
        for index in range(count)
    ]


def emoji(rng, count):
    return "".join(rng.choice(EMOJI) + rng.choice(["", "", " "]) for _ in range(count))


def _translations(language):
    texts = []
    for path in sorted(Path("/usr/share/locale", language, "LC_MESSAGES").glob("*.mo")):
        if not path.name.startswith(("iso", "xkeyboard")):
            with path.open("rb") as file:
                try:
                    texts += [
                        text for text in gettext.GNUTranslations(file)._catalog.values() if len(text) > 20
                    ]
                except ValueError, IndexError:
                    continue
    return "\n".join(texts)


def for_fitting():
    rng = random.Random(1)
    letters = "abcdefghijklmnopqrstuvwxyz"
    return {
        "prose": _chunks("".join(topics.values()), 60),
        "code": _chunks(source_code("[a-m]*.py"), 60),
        "json": [json.dumps(records(rng, 20), indent=indent) for indent in (None, 2) * 10],
        "base64": [base64.b64encode(rng.randbytes(3000)).decode() for _ in range(10)],
        "hex": [rng.randbytes(2000).hex() for _ in range(10)],
        "letters": ["".join(rng.choices(letters, k=3000)) for _ in range(5)],
        "emoji": [emoji(rng, 1000) for _ in range(5)],
        **{language: _chunks(_translations(language), 6, 2000) for language in LANGUAGES.split()},
    }


def for_testing():
    rng = random.Random(2)
    return {
        "prose": ENGLISH * 8,
        "code": source_code("textwrap.py")[:6000],
        "json": json.dumps(records(rng, 25)),
        "chinese": CHINESE * 8,
        "arabic": ARABIC * 6,
        "emoji": emoji(rng, 500),
    }
