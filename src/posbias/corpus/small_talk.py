"""Made-up exchanges between a user and an assistant, which fill a conversation of any length."""

from collections.abc import Iterator

import numpy as np

_WORDS = {
    "hobby": "watercolour, chess, pottery, running, birdwatching, baking, knitting, climbing, rowing, photography, "
    "juggling, calligraphy, archery, yoga, woodwork",
    "dish": "lentil soup, flatbread, risotto, an omelette, vegetable curry, pancakes, tomato sauce, apple cake, "
    "fried rice, dumplings, porridge, potato salad",
    "thing": "bicycle, kettle, laptop, tent, guitar, sofa, raincoat, printer, camera, mattress, backpack, lamp",
    "place": "the coast, the mountains, a big city, a lake, an island, the desert, a national park, an old town",
    "subject": "statistics, Spanish, biology, history, programming, economics, music theory, geometry, astronomy",
    "person": "neighbour, manager, landlord, cousin, teacher, colleague, dentist, flatmate",
    "span": "ten minutes, a quarter of an hour, half an hour, an hour",
    "day": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
}
_EXCHANGES = (
    (
        "I am thinking of taking up {hobby}. Where should I start?",
        "Start small. Give {hobby} about {span} a few times a week, and borrow what you need before you buy it. A "
        "local club will correct your early mistakes faster than any video.",
    ),
    (
        "My attempt at {dish} came out bland. What went wrong?",
        "Most often {dish} lacks salt or something sour. Season a little at each step, and taste as you go. It also "
        "helps to let it rest briefly before you serve it.",
    ),
    (
        "Is it worth buying a used {thing}?",
        "It can be. Look at the {thing} in daylight, try it out, and ask why it is being sold. If repairs would cost "
        "half as much as a new one, keep looking.",
    ),
    (
        "We might go to {place} next {day}. What should we pack?",
        "For {place}, take clothes that you can wear in layers, sturdy shoes and plenty of water. Check the forecast "
        "the evening before {day}, and leave some room in the bag.",
    ),
    (
        "I keep forgetting what I learn in {subject}. Any tips?",
        "Test yourself instead of reading again. Spend {span} on recalling yesterday's {subject}, and come back to "
        "the hard parts after a week. Explaining them aloud shows the gaps.",
    ),
    (
        "Can you draft a short note to my {person}? I need to move our meeting to {day}.",
        "Here is one: Something has come up, and I am sorry for the short notice. Would {day} suit you instead? It "
        "should take no more than {span}.",
    ),
    (
        "How do I keep my {thing} in good shape?",
        "Clean the {thing} gently, store it somewhere dry, and deal with small faults before they grow. A look "
        "every {day} is quite enough.",
    ),
    (
        "What would be a good present for a {person} who likes {hobby}?",
        "People who love {hobby} are particular about their gear, so a class or a good book is safer. Something "
        "home-made, such as {dish}, is welcome too.",
    ),
    (
        "I only have {span} a day. Should I give it to {subject} or to {hobby}?",
        "Pick the one that you would miss more. You could also take turns, with {subject} on working days and "
        "{hobby} at the weekend. Regular practice matters more than long sessions.",
    ),
    (
        "Can I make {dish} ahead for a trip to {place}?",
        "Yes. Let it cool completely, pack it in a tight box, and keep it cold on the way to {place}. Eat it the "
        "same day if the weather is warm.",
    ),
    (
        "My {person} borrowed my {thing} and has not given it back. What should I say?",
        "Be friendly and specific. Say that you need the {thing} by {day}, and offer to pick it up. Most people have "
        "simply forgotten.",
    ),
    (
        "Why do so many people find {subject} hard?",
        "Each step in {subject} rests on the one before, so a small gap soon feels like a wall. Going back to the "
        "last thing that made sense usually helps.",
    ),
)


def small_talk(generator: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Give what the user says and what the assistant replies, without end."""
    while True:
        for place in generator.permutation(len(_EXCHANGES)):
            words = {kind: generator.choice(options.split(", ")) for kind, options in _WORDS.items()}
            said, replied = _EXCHANGES[place]
            yield said.format(**words), replied.format(**words)
