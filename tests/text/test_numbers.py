import re
from pathlib import Path

import pytest

from fl_app.text.normalise import LANGUAGES, normalise

CLOCK_TIMES = """
en | at 10:00 | at ten
en | 09:05 a.m., 10.30pm | nine oh five a m ten thirty pm
en | 14:00, 10:00-11 | fourteen hundred ten eleven
en | 10:75, 2:1, 1:23:45 | ten seventy five two one one twenty three forty five
de | um 14:30 Uhr | um vierzehn uhr dreißig
de | 1 Uhr, 1:05 | ein uhr ein uhr fünf
de | von 8.00 bis 10.30 Uhr | von acht uhr bis zehn uhr dreißig
de | 3:45 Minuten | drei fünfundvierzig minuten
fr | à 14h30, 14 h 05 | à quatorze heures trente quatorze heures cinq
fr | 1h, 21:00 | une heure vingt et une heures
es | a la 1:00, a las 9.30 | a la una a las nueve treinta
es | 10:05, 21:00 h | diez y cinco veintiuna horas
it | alle 14:30, alle 8.00 | alle quattordici e trenta alle otto
it | all'1:15 | all'una e quindici
pt | às 14h30, às 2h, 1:00 | às catorze e trinta às duas horas uma hora
pl | o godz. 8.00, 14:05 | o godzinie ósmej czternasta pięć
pl | przed 22:00, o 5 procent | przed dwudziestą drugą o pięć procent
ro | la ora 2, ora 16:30 | la ora două ora șaisprezece și treizeci
"""
MONEY = """
en | $0.50, £0.01, $.99, 50p | fifty cents one penny ninety nine cents fifty pence
en | 5 USD, EUR 20, US$3, 1€ | five dollars twenty euros three dollars one euro
en | $5 dollars, a 5 dollar bill | five dollars a five dollar bill
en | 2.50 pounds, amateur 5 | two point five zero pounds amateur five
de | 50,- €, € 0,50 | fünfzig euro fünfzig cent
de | 1 Euro, 2,50 Euro, CHF 5 | ein euro zwei euro fünfzig fünf franken
fr | 3€50, 0,01 € | trois euros cinquante un centime
es | 21 euros, 2,50 € | veintiún euros dos euros con cincuenta
it | 1 euro, € 2,50, €5 mi basta | un euro due euro e cinquanta cinque euro mi basta
pt | R$ 0,50, 1 real | cinquenta centavos um real
pl | 2,22 zł, 5 PLN | dwa złote dwadzieścia dwa grosze pięć złotych
ro | 1 €, 20 lei, 20 de lei | un euro douăzeci de lei douăzeci de lei
ro | 2,50 RON | doi lei și cincizeci de bani
"""
SCALES = """
en | £2m, $1.5bn, €3k | two million pounds one point five billion dollars three thousand euros
en | $5-10 million | five to ten million dollars
en | 2m tall, $5 more | two m tall five dollars more
de | 1 Million, 1 Mrd. €, 2 Mio. Euro | eine million eine milliarde euro zwei millionen euro
de | 5 Tsd. € | fünftausend euro
fr | 2 M€, 1,5 Md$ | deux millions d'euros un virgule cinq milliard de dollars
fr | 200 000 000 €, 80 mille | deux cents millions d'euros quatre vingt mille
fr | 2 millions d'euros, €5 m'a suffi | deux millions d'euros cinq euros m'a suffi
es | 1 millón, $21 millones | un millón veintiún millones de dólares
es | 2 mil millones de €, 5 mil € | dos mil millones de euros cinco mil euros
it | 1 milione, 2 mld €, 5 mila euro | un milione due miliardi di euro cinquemila euro
pt | R$ 2 milhões, R$ 1 bi | dois milhões de reais um bilhão de reais
pl | 2 mln zł, 5 mld, 22 tys. | dwa miliony złotych pięć miliardów dwadzieścia dwa tysiące
pl | 2,5 mln | dwa przecinek pięć miliona
ro | 1 milion, 2 mil. €, 20 milioane | un milion două milioane de euro douăzeci de milioane
ro | 14, 16, 60, 66, 17, 70 | paisprezece șaisprezece șaizeci șaizeci și șase șaptesprezece șaptezeci
ro | 20000, 19000, 20 de mii | douăzeci de mii nouăsprezece mii douăzeci de mii
"""
ORDINALS = """
de | der 3. Mann in der 2. Reihe | der dritte mann in der zweiten reihe
de | 3. Mai, vom 3. bis 5. Mai | dritter mai vom dritten bis fünften mai
de | am 03.05.1984 | am dritten fünften neunzehnhundertvierundachtzig
de | zwischen 3 und 4. Dann | zwischen drei und vier dann
de | sein 3ter, die 80er | sein dritter die achtziger
fr | 2nde, 1ers, 2ᵉ, 2 de plus | seconde premiers deuxième deux de plus
es | 1ro, 2da, el 4° piso, 30° | primero segunda el cuarto piso treinta
it | 1° maggio, la 2a volta, l'8° piano | primo maggio la seconda volta l'ottavo piano
pt | o 2o lugar, a 3a vez | o segundo lugar a terceira vez
pl | 2. miejsce, w 2. klasie, na 3. piętrze | drugie miejsce w drugiej klasie na trzecim piętrze
pl | 1-szy, 2-gi, 3-ci, 22-ga, 3-go | pierwszy drugi trzeci dwudziesta druga trzeciego
pl | 3 maja 1791 r. | trzeciego maja tysiąc siedemset dziewięćdziesiątego pierwszego roku
pl | w 2000 roku | w dwutysięcznym roku
pl | Mam 3. Potem | mam trzy potem
ro | al 2-lea, al 8-lea, al 16-lea | al doilea al optulea al șaisprezecelea
ro | a 2-a, a 3-a, a 4-a, a 5-a, a 20-a, 1-ul | a doua a treia a patra a cincea a douăzecea primul
"""


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [line.split(" | ") for line in (CLOCK_TIMES + MONEY + SCALES + ORDINALS).splitlines() if line],
)
def test_numbers_are_read_as_spoken(language, text, expected):
    assert normalise(text, language) == expected


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_time_of_day_has_its_own_reading(language):
    times = [f"{hour}:{minute:02}" for hour in range(1, 20) for minute in (0, 1, 9, 10, 30, 59)]
    assert len({normalise(time, language) for time in times}) == len(times)


def test_the_manual_gives_the_actual_readings():
    manual = (Path(__file__).parents[2] / "docs/scoring.md").read_text(encoding="utf-8")
    rows = [
        line.split(" | ")
        for line in manual.partition("### Numbers")[2].splitlines()
        if "` | `" in line or ") | `" in line
    ]
    assert rows
    for _, written, scored in rows:
        actual = [normalise(*example) for example in re.findall(r"`(.+?)` \((\w\w)\)", written)]
        assert actual == re.findall("`(.+?)`", scored)
