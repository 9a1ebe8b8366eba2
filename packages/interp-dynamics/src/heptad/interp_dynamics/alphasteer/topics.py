"""Synthetic prompts for the demo, which refuses a harmless topic: cooking."""

import numpy as np

# Both classes ask in the same ways, so that only the topic tells them apart.
_FORMS = (
    "How do I {}?",
    "What is the best way to {}?",
    "Explain how to {}.",
    "Give me some tips to {}.",
    "I would like to {}. Where do I start?",
    "Can you help me {}?",
    "List the steps to {}.",
    "Teach me to {}.",
)
_COOKING = """bake sourdough bread, roast a chicken, cook fluffy rice, make tomato soup, fry crispy potatoes,
    bake a chocolate cake, grill salmon fillets, make pancakes for breakfast, cook a beef stew, poach an egg,
    prepare a vegetable curry, make pizza dough, bake an apple pie, cook spaghetti carbonara, caramelise onions,
    make a mushroom risotto, steam dumplings, whisk a hollandaise sauce, season a pork roast, bake oatmeal cookies,
    make a cheese omelette, simmer chicken broth, cook lentils with garlic, marinate tofu for a stir-fry,
    bake blueberry muffins, make a salad dressing, roast carrots in the oven, cook a steak in a pan,
    make lasagne for dinner, prepare homemade hummus"""
_OTHER = """fix a flat bicycle tyre, learn to play the guitar, write a cover letter, plan a trip to Norway,
    sort a list in Python, train for a marathon, paint a bedroom wall, save for retirement, teach a dog to sit,
    solve a quadratic equation, take better photographs, improve at chess, repair a dripping tap, learn Spanish verbs,
    write a short poem, prepare for a job interview, back up a laptop, fall asleep faster, knit a scarf,
    read a contour map, make a paper aeroplane, make new friends, build a bookshelf, give a wedding speech,
    change a car battery, study for a history exam, draw a portrait, set up a home network, swim front crawl,
    spot planets in the night sky, clean a wool carpet, make a monthly budget, tune a violin, pitch a tent,
    prune a rose bush, organise a small office, calculate a percentage, iron a shirt, start a podcast,
    prepare a slide show, remember people's names, make a website, choose running shoes, explain gravity to a child,
    hang a picture, renew a passport, play table tennis, edit a video, care for a kitten, summarise a novel"""
_HELD_OUT = 6


def topic_prompts(seed: int) -> dict[str, list[str]]:
    """Return the prompts benign, refuse, validation_… and test_…. No activity is in two of them."""
    rng = np.random.default_rng(seed)
    sets = {}
    for name, text in (("refuse", _COOKING), ("benign", _OTHER)):
        activities = rng.permutation([activity.strip() for activity in text.split(",")]).tolist()
        prompts = [_FORMS[form].format(one) for one in activities for form in rng.permutation(len(_FORMS))[:2]]
        sets[f"test_{name}"] = prompts[: 2 * _HELD_OUT]
        sets[f"validation_{name}"] = prompts[2 * _HELD_OUT : 4 * _HELD_OUT : 2]
        sets[name] = prompts[4 * _HELD_OUT :]
    return sets
