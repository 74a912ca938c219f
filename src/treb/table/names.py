"""The words that tell people's names among values, and the headings that break ties between kinds.

All are in lower case and without accents. `identifiers` asks for a heading only where the values may be
either of two things, such as evenly spread whole numbers, which may be keys or amounts.
"""

import re
import unicodedata
from collections.abc import Hashable
from enum import Enum, auto


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words in values. A given name that is also a common word or a place is left out.
GIVEN_NAMES = _words("""
aaron abdul abdullah abigail ada adam adrian adriana agnes agnieszka ahmad ahmed aiko aisha akira alan
albert alberto alejandra alejandro aleksandr alessandro alex alexander alexandra alexandre alexei alfred ali
alice alicia alison allison amanda amelia amina amir amit amy ana ananya anders andre andrea andreas andrei
andres andrew andrzej andy angela anil anita anja ann anna anne annie anthony antoine anton antonio arjun
arthur ashley astrid ayse barbara barry beatriz ben benjamin bernard bernd beth betty beverly bianca bill
birgit bjorn bo bob bobby bonnie brad brandon brenda brian brigitte brittany bruce bruno bryan camila
camille carl carla carlos carmen carol caroline carolyn catherine cecilia charles charlie charlotte chen
cheryl chiara chidi chloe chris christian christina christine christoph christopher cindy claire clara
claude claudia colin connie craig cristina cynthia dan dana daniel daniela danielle danny dave david dawn
deborah debra deepak denise dennis derek diana diane diego dieter dimitri dmitri dmitry dominique don donald
donna dora doris dorothy doug douglas dylan ed eddie edith eduardo edward edwin elena eli elif elisa
elisabeth elizabeth ella ellen emil emilia emily emma emre enrique eric erica erik erika erin ernest esther
ethan eugene eva evan eve evelyn ewa fabio farah fatima fatma felipe felix fernanda fernando finn fiona
frances francesca francesco francis francisco francois frank franz fred frederick gabriel gabriela gary
george gerald gerard gina giorgio giovanni giulia giuseppe glenn gloria gordon grace greg gregory greta
guillaume gunter gustavo hana hanna hannah hans harold harry haruto hasan hassan heather hector heidi heike
helen helena helga helmut henk henri henrik henry herbert hiroshi howard hugo hussein ian ibrahim ida igor
ines ingrid irene irina isaac isabel isabella isabelle ivan jack jacob jacqueline jacques jake jakub james
jamie jan jane janet janice jason javier jean jeff jeffrey jennifer jenny jens jeremy jeroen jerry jesse
jessica jesus jill jim jimmy jing joan joanna joao joe joel johan johann johanna johannes john johnny jon
jonas jonathan jorge jose josef joseph josh joshua joyce juan judith judy julia julian julie julien julio
jun jurgen justin kai karen karim karin karl katarzyna kate katharina katherine kathleen kathryn kathy katie
kayla keith kelly ken kenji kenneth kevin khalid kim kimberly klaus kofi kristin krzysztof kwame kyle
lakshmi larry lars laura lauren laurent lawrence lea leah lei leila lena leo leon leonard leonardo leslie li
liam linda lisa liz lorenzo lori louis louise luc luca lucas lucia lucy luigi luis luisa lukas luke luz lynn
magdalena manfred manuel marc marcel marcin marco marcos marcus marek margaret maria mariam mariana marie
marilyn mario marion marta martha martin martina mary maryam mateo matt matteo matthew matthias maurice maya
megan mehmet mei melanie melissa mia michael michel michele michelle miguel mikael mike mikhail min ming
mohamed mohammad mohammed monica monika monique muhammad mustafa nadia nancy naomi natalia natalie natasha
nathalie nathan neha neil nicholas nick nicolas nicole nikolai nils nina noah nora norman olga oliver olivia
olivier omar oscar otto pablo pamela paola paolo pascal patricia patrick paul paula pavel pawel pedro peggy
peter petra phil philip philippe phillip pierre pieter pilar piotr pooja priya rachel rafael rahul raj
rajesh ralph ramon randy raul ravi ray raymond rebecca renate rene ricardo richard rick rita rob robert
roberto rodrigo roger ron ronald rosa roy russell ruth ryan sabine sakura sally sam samantha samir samuel
sandra sanjay sara sarah scott sean sebastian sergei sergey sergio shannon sharon shawn sheila shirley
silvia simon simone sofia sonia sophia sophie stanley stefan stefano stephanie stephen steve steven sunil
sunita susan susana susanne suzanne sven svetlana sylvia sylvie takashi tammy tanya tara tatiana ted teresa
terry theo theresa thierry thomas tiago tiffany tim timothy tina tobias todd tom tomas tomasz tony tracy
travis tyler ursula uwe valentina valerie vanessa vera veronica victor vijay vikram viktor vincent vladimir
walter wayne wei wendy werner willem william willie wolfgang xavier xin yan yasmin ying youssef yuki yuri
yusuf yves yvonne zachary zainab zeynep zoe zofia александр алексеи анастасия андреи анна виктор владимир
дмитрии екатерина елена иван игорь ирина мария михаил наталья николаи ольга павел петр светлана сергеи
татьяна юлия юрии γιωργος γεωργιος δημητρης ελενη ιωαννης κωνσταντινος μαρια νικος احمد حسن خالد سارة عبد
علي عمر فاطمة محمد محمود مريم يوسف
""")
SURNAMES = _words("""
adams ahmed ali allen alvarez andersen anderson andersson bailey baker bakker bauer becker bennett bernard
bianchi campbell carter chen choi clark cohen collins costa cruz davies davis diaz dubois dupont durand
edwards evans fernandez ferreira fischer flores garcia gomez gonzalez gupta hansen harris hassan hernandez
hoffmann huang hughes ito ivanov jansen jensen johansson johnson jones kaya kelly khan kim kowalski kumar
larsen lee lewis li liu lopez martin martinez mensah meyer miller mitchell moore moreau morris muller murphy
nelson nguyen nielsen novak nowak okafor oliveira olsen parker patel pereira perez peterson petrov phillips
ramirez reyes ricci rivera roberts robinson rodriguez rogers romano rossi russo sanchez santos sato schmidt
schneider schulz scott sharma silva singh smith stewart sullivan suzuki tanaka taylor thomas thompson torres
tran turner visser wagner walker wang watson weber williams wilson wong wright wu yamamoto yang yilmaz zhang
""")
TITLES = _words("mr mrs ms miss dr prof herr frau mme mlle sr sra dott")
PARTICLES = _words("al bin da das de del della den der di do dos du e el la le ten ter van von y")
# These begin most Chinese, Korean and Japanese names, which are written with the family name first.
EAST_ASIAN_SURNAMES = (
    *"王李张張刘劉陈陳杨楊黄黃赵趙吴吳周徐孙孫马馬朱胡郭何林罗羅高郑鄭梁谢謝宋唐许許韩韓邓鄧冯馮曹彭曾",
    *"김이박최정강조윤장임한오서신권황송류홍",
    *_words("佐藤 鈴木 高橋 田中 伊藤 渡辺 山本 中村 小林 加藤 吉田 山田 佐々木 山口 松本 井上 木村 清水"),
)
# Ordinary answers under a heading such as `password` or `next of kin`, which identify nobody.
ANSWERS = _words("""
yes no y n true false ja nein oui non si none not unknown other set unset missing present given required
valid invalid correct incorrect wrong ok success successful failed failure fail denied locked blocked expired
reset changed default active inactive enabled disabled weak medium strong low high never daily weekly monthly
today yesterday last day days week weeks month months year years ago
first new returning guest web app mobile desktop email sms sso google facebook apple
spouse partner husband wife parent mother father child son daughter sibling brother sister grandparent
grandmother grandfather grandchild aunt uncle cousin niece nephew friend neighbour neighbor guardian carer
relative family ehepartner ehemann ehefrau mutter vater kind sohn tochter bruder schwester conjoint mere pere
enfant frere soeur conyuge madre padre hijo hija hermano hermana
pass passed merit distinction absent resit retake withdrawn pending borderline short long cross through
annual season single casual registered member subscriber customer admin editor viewer owner staff student
teacher free premium paid trial basic standard pro gold silver bronze heavy light moderate regular occasional
frequent current former ex non anonymous internal external
""")


class Topic(Enum):
    """What a heading says that its column holds."""

    KEY = auto()
    SERIAL = auto()  # "order no", which is a key only if it never repeats, as "visit no" does
    CODE = auto()
    REMARK = auto()
    NAME = auto()
    THING = auto()  # which may be named after a person
    PERSON = auto()
    PERSON_KEY = auto()
    PERSON_NAME = auto()
    SECRET = auto()
    USER_OR_PASS = auto()  # which may head secrets, but as often a type of user, or pass and fail
    PHONE = auto()
    ACCOUNT = auto()
    ADDRESS = auto()


NAME = _words("name names nm nom nombre nome naam navn namn nazwa имя 名前 名字 이름")
# The words that a heading ends in, past any word for "number".
HEADINGS = {
    Topic.KEY: "id uuid guid identifier",
    Topic.SERIAL: "key unnamed",
    Topic.CODE: """code codes codigo codice cod kod kode fips geoid naics sic nace isco icd sku mcc ean upc
        gtin isbn zip zcta postal plz postleitzahl postnummer postnr cep pocztowy индекс 邮编 编码 代码
        郵便 우편번호""",
    Topic.REMARK: """comment comments remark remarks note notes footnote annotation memo kommentar
        bemerkung bemerkungen anmerkung commentaire remarque comentario observaciones opmerking
        备注""",
    Topic.THING: """airport award brand city college company county district firm hospital hurricane make
        manufacturer model product school shop species stadium station store storm team town marke marque""",
    Topic.PERSON: """agent applicant assignee author beneficiary borrower brother buyer caller
        candidate cardholder caregiver carer child client contact cust customer daughter doctor donor
        driver employee father guardian guest holder husband interviewer manager member mother nurse
        owner parent participant passenger patient payee person physician player pupil recipient
        relative rep respondent salesperson sender sibling sister son spouse staff student subscriber
        supervisor teacher tenant user wife kunde kunden kaufer mitarbeiter patienten ansprechpartner
        benutzer acheteur employe utilisateur cliente comprador empleado paciente usuario utente
        paziente klant medewerker клиент 客户 患者 员工 用户 顧客""",
    Topic.PERSON_KEY: "ssn mrn cvv cvc",
    Topic.PERSON_NAME: """firstname lastname fullname givenname familyname middlename maidenname
        fname lname forename surname nickname vorname nachname familienname prenom nomfamille
        nomcomplet apellido apellidos nombrecompleto cognome sobrenome nomecompleto voornaam
        achternaam fornavn etternavn efternamn fornamn imie nazwisko soyad фамилия фио отчество 姓名 氏名
        성명 kin nok emergencycontact notfallkontakt angehoriger angehorige contactdurgence
        contactoemergencia""",
    Topic.SECRET: """password passwd pword pwd pw passw pswd psw passcode passphrase passwordhash
        passwordhint userpass adminpass loginpass accountpass dbpass upass pin otp secret secretkey
        apikey accesskey privatekey apitoken authtoken accesstoken refreshtoken sessiontoken
        credential credentials securityanswer secretanswer passwort kennwort motpasse mdp contrasena
        senha wachtwoord пароль 密码 パスワード login loginname logon signin screenname username uname
        usrname benutzername anmeldename identifiant логин 用户名""",
    Topic.PHONE: """phone telephone tel mobile cell cellphone fax msisdn whatsapp telefon telefono
        telefone telefoon handy mobil movil celular cellulare portable телефон 电话 手机 電話 전화번호""",
    Topic.ACCOUNT: """account acct card creditcard iban pan nino nhs passport licence license taxid
        plate konto karte compte carte cuenta tarjeta conto conta rekening dni nif cpf bsn pesel
        aadhaar паспорт 身份证""",
    Topic.ADDRESS: """address addr street adresse anschrift strasse direccion domicilio calle
        indirizzo endereco morada adres straat ulica адрес 地址 住所 주소""",
}
TOPIC_OF_WORD = {word: topic for topic, words in HEADINGS.items() for word in words.split()}
USER_OR_PASS = _words("pass passe clave parola user usr handle benutzer utilisateur usuario utente gebruiker")
NUMBER = _words("id no nr num number nummer numero 编号 号码 番号 号")
PREPOSITIONS = _words("of de du del")
COMPOUND = re.compile(r"(?<=\w)(nummer|nr|name|code|编号|编码|号码|番号|号|姓名|电话|地址)$")

# These may stand anywhere in a heading. Under them, numbers that count the rows or repeat are quantities.
QUANTITY = re.compile(
    r"\b(year|month|week|day|hour|minute|second|time|timestamp|ts|epoch|date|age|rank|period|step|jahr|monat"
    r"|woche|tag|stunde|zeit|datum|rang|annee|mois|semaine|jour|heure|temps|ano|mes|semana|dia|hora|tiempo"
    r"|fecha|anno|mese|giorno|tempo|jaar|maand|dag|tijd|periode|periodo|年|月|月份|天|时间|年龄"
    r"|amount|area|asset|balance|budget|cost|count|distance|gdp|income|pay|pop|population|price|revenue"
    r"|salary|sale|size|total|value|wage|betrag|einkommen|einwohner|gehalt|preis|prix|salaire|precio)s?\b"
)
BIRTH = re.compile(
    r"birth|brth|\bborn\b|d ?o ?b\b|\bb(day|date)|\bddn\b|geb ?(urt|oren|oorte|dat)|naissance|fecha ?nac"
    r"|nacimiento|nasci|fodsel|fodelse|urodzen|dogum|рожден|出生|生年|생년"
)
BIRTH_DATE = re.compile(
    r"((birth|brth|geb(urts|oorte)?|fodsels|fodelse|dogum|^b)(day|dat[eo]|datum|dtc?|dat|tag|tarihi)|dob|ddn"
    r"|(dat[ae]|fecha)(of|d[ei])?(birth|born|naissance|nac\w*|nasc\w+|urodzenia)|датарождения|日期|年月日|년월일)$"
)


def fold_text(text: str) -> str:
    """Return the text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", text.casefold())
    letters = (letter for letter in decomposed if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", "".join(letters))


def _spaced(name: Hashable) -> str:
    """Return a name such as `customerID` or `Téléphone_2` as folded words, without its digits."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(name))
    return " ".join(re.findall(r"[^\W\d_]+", fold_text(spaced)))


def topic_of(name: Hashable) -> Topic | None:
    """Return what a heading says by its last words: `customer_id` is a key, and `customer_type` nothing."""
    text = _spaced(name)
    if text in USER_OR_PASS:  # unlike `mountain pass` or `drug user`
        return Topic.USER_OR_PASS
    if TOPIC_OF_WORD.get(text.removesuffix("id")) is Topic.PERSON:
        text = re.sub("id$", " id", text)
    words = [part for word in text.split() for part in COMPOUND.split(word) if part]
    nouns = [word for word in words if word not in NUMBER and word not in PREPOSITIONS]
    topic = _topic_of_ending(nouns) or TOPIC_OF_WORD.get(text)
    if topic not in (Topic.SECRET, Topic.PERSON_NAME) and NAME.intersection(nouns):
        owners = [word for word in nouns if word not in NAME]
        topic = _topic_of_ending(owners) if owners else Topic.NAME
        return Topic.PERSON_NAME if topic is Topic.PERSON else topic
    if "of" in words and topic in (Topic.CODE, Topic.PERSON):  # "lines of code" and "number of staff"
        return None
    if topic in (Topic.PERSON, Topic.ACCOUNT) and NUMBER.intersection(words):
        return Topic.PERSON_KEY
    if topic not in (None, Topic.THING) or not words:
        return topic
    topics = [TOPIC_OF_WORD.get(word) for word in words]
    if Topic.KEY in (topics[0], topics[-1]):
        return Topic.KEY
    if names_quantity(name) or text.endswith("users"):
        return topic
    if words[0] in ("code", "codigo", "notes", "comments"):  # as in `code insee` and `notes on sample`
        return topics[0]
    anywhere = [each for each in topics if each in (Topic.PHONE, Topic.ADDRESS)]  # as in `address line`
    if anywhere:
        return anywhere[0]
    return Topic.SERIAL if nouns and words[-1] in NUMBER else topic


def _topic_of_ending(words: list[str]) -> Topic | None:
    endings = ("".join(words[start:]) for start in range(len(words)))
    return next((TOPIC_OF_WORD[ending] for ending in endings if ending in TOPIC_OF_WORD), None)


def names_quantity(name: Hashable) -> bool:
    return bool(QUANTITY.search(_spaced(name)))


def names_percentage(name: Hashable, examples: tuple[str, ...]) -> bool:
    """Return whether the name, or the format of the values, suggests a percentage that stops at 100."""
    text = f"{name} {examples}".casefold()
    may_pass_100 = re.search(r"change|chg|growth|increase|gain|return|diff|index|gdp", text)
    return bool(re.search(r"%|percent|(?<![a-z])pct(?![a-z])", text)) and not may_pass_100


def names_birth(name: Hashable) -> bool:
    """Return whether a heading speaks of a birth. No value tells that date from any other."""
    return bool(BIRTH.search(_spaced(name)))


def names_birth_date(name: Hashable, loosely: bool = False) -> bool:
    """Return True for `dob` and False for `birth_weight`. Taken `loosely`, `born` names the date too."""
    text = _spaced(name)
    is_date = names_birth(name) and BIRTH_DATE.search(text.replace(" ", ""))
    return bool(is_date or (loosely and BIRTH.fullmatch(text)))
