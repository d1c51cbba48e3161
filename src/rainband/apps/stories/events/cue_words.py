"""Words that tell what sort of thing a post is about, in the commonest languages of feeds.

They only weigh a burst that the statistics have found, so other languages work too, a little later.
A word stands for all that share its first six letters. Scripts without spaces need pairs.
"""

CALENDAR_WORDS = """
    happy merry birthday anniversary ago celebrate holiday festive greetings commemorate remembrance
    awareness heritage annual centennial observe
    feliz felices cumpleaños aniversario día navidad conmemora parabéns feriado joyeux anniversaire
    journée fête buon buona auguri compleanno giornata frohe geburtstag jahrestag feiertag gedenktag
    glückwunsch fijne verjaardag selamat kutlu bayram yıldönümü
    поздравляю праздник годовщина річниця عيد ذكرى تهنئة शुभकामनाएं
    जयंती बधाई 誕生 記念 周年 生日 快乐 节日 생일 축하
"""
"""Greetings and anniversaries."""

NAMED_DATE_WORDS = "Day Week Month"
"""They belong to the calendar only with their capital, as in a name, and not in "a third day"."""

URGENT_WORDS = """
    breaking urgent dies died dead killed kills injured wounded casualties victims rip mourn
    condolences saddened pray praying prayer horrific heartbroken devastating tragic tragedy
    shocked shocking monitoring attack shooting shooter shot gunman explosion blast bomb crash
    collapse derailed evacuated hostage earthquake quake tsunami flood floods flooding wildfire
    bushfire fire fires tornado hurricane cyclone typhoon storm outage blackout hack landslide
    avalanche eruption meteor toll fatalities curfew arrested resigns invasion
    muere muerto muertos murió fallece heridos terremoto sismo temblor incendio inundación accidente
    ataque atentado tiroteo renuncia detenido morre morreu mortos feridos enchente mort morts décès
    blessés séisme inondation attentat fusillade démission morti feriti scossa alluvione esplosione
    eilmeldung tote gestorben verletzte erdbeben anschlag hochwasser rücktritt doden gewonden
    overleden deprem patlama yangın saldırı yaralı gempa banjir tewas kebakaran ledakan lindol baha
    bagyo sunog
    срочно взрыв погибли пожар землетрясение вибух загинули пожежа
    عاجل انفجار زلزال مقتل قتلى حريق وفاة भूकंप मौत हादसा धमाका निधन
    速報 地震 火災 爆発 死亡 死去 事故 避難 逮捕 突发 火灾 爆炸 去世 속보 지진 화재 사망 폭발
"""
"""Harm and alarm, which mark what nobody planned."""

REPORT_WORDS = """
    news reports confirmed announced unveils revealed statement indicted charged convicted verdict
    guilty ruling ruled judge retire fired nominated elected banned suspended sanctions passed
    signed approved rejected blocked vetoed voted wins won beats acquire buys merger recall
    bankruptcy
    noticia anuncia aprueba aprova condena gana vence annonce adopté condamné remporte annuncia
    meldet beschlossen urteil gewinnt açıkladı resmi
    заявил объявил заявив يعلن 発表 判決 決定 宣布 발표
"""
"""Decisions and announcements, which may have been scheduled."""

ADVERT_WORDS = """
    giveaway sweepstakes promo coupon discount webinar casino followback
    sorteo sorteio descuento desconto cupom concours gewinnspiel çekiliş розыгрыш скидка 抽選
"""
"""Offers and contests."""
