# For each language: words that carry grammar and no topic, and the names of months and days.
en:
  grammar: >-
    a about above across after again against all almost along already also although always am among an and
    another any anyone anything are around as at be because been before behind being below between both but by
    can cannot could did do does doing down during each either else enough etc even ever every everything few
    for from further had has have having he her here hers herself him himself his how however i if in into is
    it its itself just least less many may me might more most mr mrs ms much must my myself neither never no nor
    not nothing now of off often oh on once only onto or other our ours ourselves out over own per quite rather
    same shall she should since so some someone something still such than that the their theirs them themselves
    then there therefore these they this those though through thus to too toward towards under unless until up
    upon us very via was we were what whatever when where whether which while who whom whose why will with
    within without would yes yet you your yours yourself ain't aren't can't couldn't didn't doesn't don't hadn't
    hasn't haven't isn't let's shouldn't wasn't weren't won't wouldn't ll re ve
  dates: >-
    january february march april june july august september october november december jan feb apr jun jul aug
    sep sept oct nov dec monday tuesday wednesday thursday friday saturday sunday today tomorrow yesterday pm
    o'clock
de:
  grammar: >-
    ab aber alle allem allen aller alles als also am an andere anderen auch auf aus außer bei beide beim bereits
    bin bis bist bzw da dabei dadurch dafür daher damit danach dann daran darauf darin darüber das dass davon
    dazu daß dein dem den denn der deren des deshalb dessen dich die dies diese diesem diesen dieser dieses dir
    doch dort du durch dürfen ein eine einem einen einer eines einige er es etwa etwas euch euer für ganz gegen
    haben hat hatte hier hinter ich ihm ihn ihnen ihr ihre im immer in ins ist ja jede jeder jedoch jemand jener
    jetzt kann kein keine können man mehr mein mich mir mit muss mögen müssen nach neben nein nicht nichts nie
    noch nun nur ob oder ohne schon sehr sein seine seit selbst sich sie sind so solche sollen sondern sowie
    trotz um und uns unser unter viel vom von vor war waren warum was wegen weil welche wenn wer werden wie
    wieder wir wird wo wollen wurde während zu zum zur zwar zwischen über
  dates: >-
    januar jänner februar märz april mai juni juli august september oktober november dezember montag dienstag
    mittwoch donnerstag freitag samstag sonnabend sonntag heute morgen gestern
fr:
  grammar: >-
    ai ainsi alors après au aucun aussi autre aux avait avant avec avoir beaucoup bien car ce ceci cela celle
    celui ces cet cette ceux chaque chez comme comment contre dans de depuis des devoir donc dont du dès déjà
    elle elles en encore entre est et eux ici il ils jamais je jusqu jusque la le lequel les leur leurs lors
    lorsqu lorsque lui là ma mais me mes moi moins mon même ne ni non nos notre nous on ont ou oui où par parce
    parmi pas pendant peu plus plusieurs pour pourquoi pouvoir puis qu quand que quel quelque qui quoi rien sa
    sans se selon ses si soi son sont sous suis sur ta tandis te tel tes toi ton toujours tous tout toute toutes
    trop très tu un une vers vos votre vous à ça était été être
  dates: >-
    janvier février mars avril mai juin juillet août septembre octobre novembre décembre lundi mardi mercredi
    jeudi vendredi samedi dimanche aujourd'hui demain hier
es:
  grammar: >-
    además ahora al algo alguno algún allí ante antes aquel aquí así aunque aún bajo cada como con contra cual
    cualquier cuando cuál cómo de deber del desde después donde durante dónde el ella ellas ellos en entonces
    entre era es esa ese eso esta estar este esto está fue ha haber hacia han hasta hay la las le les lo los me
    mediante menos mi mientras mismo mucho muy más mí nada nadie ni ninguno no nos nosotros nuestro nunca otro
    para pero poco poder por porque pues que quien quién qué se según ser si siempre sin sino sobre solo son su
    sus sí sólo tal también tan tanto te tener ti todo tras tu tú un una unas unos usted vosotros ya yo él
  dates: >-
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre lunes martes
    miércoles jueves viernes sábado domingo hoy mañana ayer
it:
  grammar: >-
    ad agli ai al alcuni all alla alle allo allora altro anche ancora avere che chi ci ciò col come con contro
    così cui da dagli dai dal dall dalla dalle degli dei del dell della delle dello di dopo dove dovere durante
    ed era essa essere esso fino fra già gli ha hanno ho il in inoltre invece io la le lei li lo loro lui là ma
    mai me meno mentre mi mio molto ne negli nei nel nell nella nelle nello nessuno niente noi non nostro ogni
    oppure per perché però più poco poi potere proprio qualche quale quando quanto quella quello quest questa
    questo qui quindi se sempre senza si sia solo sono sopra sotto stata stesso su sua sugli sui sul sull sulla
    sulle suo sì tale tanto te ti tra tu tuo tutti tutto un una uno verso vi voi vostro è
  dates: >-
    gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre lunedì martedì
    mercoledì giovedì venerdì sabato domenica oggi domani ieri
pt:
  grammar: >-
    agora ainda algo algum ali antes ao aos apenas após aquele aqui as assim até cada com como contra da das de
    dela dele depois desde desse deste dever do dos durante ela elas ele eles em embora enquanto entre então era
    essa esse esta estar este está eu foi haver há isso isto já lhe lá mais mas me menos mesmo meu mim minha
    muito na nada nas nem nenhum nesse neste ninguém no nos nosso num numa nunca não nós onde os ou outro para
    pela pelas pelo pelos poder pois por porque porém pouco quais qual qualquer quando quanto que quem se sem
    sempre ser seu sim sob sobre sua são só tal também tanto te tem ter teu todo tu tudo tão um uma umas uns você
    vocês à às é
  dates: >-
    janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro feira terça sábado
    domingo hoje amanhã ontem
pl:
  grammar: >-
    aby albo ale ani aż bardzo bez bo bowiem by być był była było będzie choć chociaż ci ciebie cię co coś czy
    czyli dla dlaczego dlatego do gdy gdyż gdzie go ich im inny iż ja jak jaki jako jednak jego jej jest jestem
    jeszcze jeśli jeżeli już ją każdy kiedy kto ktoś która które który lecz lub ma mi mieć mimo między mnie może
    można mu musieć my móc mój na nad nam nas nasz nawet nic nich nie niego niej nigdy nikt nim niż od on ona one
    oni ono oraz po pod podczas ponad ponieważ przed przez przy również sam siebie się sobie swój są ta tak taki
    także tam te tego tej ten teraz też to tu tutaj twój ty tych tylko tym wam was wasz we według wiele więc
    wobec wszyscy wszystko wtedy wy za zawsze zaś ze zostać żaden że żeby
  dates: >-
    styczeń luty lutego marzec kwiecień maj maja czerwiec lipiec sierpień wrzesień październik listopad grudzień
    poniedziałek wtorek środa czwartek piątek sobota niedziela dziś dzisiaj jutro wczoraj
ro:
  grammar: >-
    acea aceasta această acel acest acesta aceste acolo acum ai aici al ale alt am ar are asta astfel asupra atunci
    atât au avea așa ca care ce cea cei cel cele ceva chiar ci cine cu cum când cât că către da dacă dar de deci
    decât deja despre deși din dintre doar după ea ei el ele era este eu fi fie fiecare foarte fost fără iar la
    le lor lui mai mea mereu meu mi mult mă ne nici niciodată nimeni nimic niște noi nostru nu numai ori orice pe
    pentru peste poate prin putea până sa sale sau se spre sub sunt său să te toate tot toți trebui trebuie tu
    tău un unde unei unui va voi vom vor vă îi îl îmi în însă într între își și
  dates: >-
    ianuarie februarie martie aprilie iunie iulie august septembrie octombrie noiembrie decembrie luni marți
    miercuri joi vineri sâmbătă duminică azi astăzi mâine ieri
