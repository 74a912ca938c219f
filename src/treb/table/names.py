"""What a column's name suggests about its values, and the word lists that tell.

The lists cover the languages that tables most often come in. They are in lower case and without accents.
"""

import re
import unicodedata
from collections.abc import Hashable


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

# Words in column names.
KEY = _words("id uuid guid identifier ssn mrn")
SERIAL = _words("no nr num number code")  # as in "order no"; "number" alone may be a count
REMARK = re.compile(
    r"(comment|commentaire|comentario|remark|remarque|note|footnote|annotation|memo)s?"
    r"|kommentare?|(bemerkung|anmerkung|notiz|opmerking)(en)?|observaciones"
)
TIME_OR_RANK = re.compile(
    r"(year|month|week|day|hour|minute|second|time|timestamp|ts|epoch|date|age|rank|period|step|jahr|monat"
    r"|woche|tag|stunde|zeit|datum|rang|annee|mois|semaine|jour|heure|temps|ano|mes|semana|dia|hora|tiempo"
    r"|fecha|anno|mese|settimana|giorno|tempo|jaar|maand|dag|tijd|periode|periodo)s?"
)
LOCATION = re.compile(r"lat|lon|lng|.*(code|id)$")  # coordinates, and the codes of places
PERCENT = re.compile(r"%|percent|(?<![a-z])pct(?![a-z])")
MAY_PASS_100 = re.compile(r"change|chg|growth|increase|gain|return|diff|index|gdp")
PREPOSITIONS = _words("de du del")
NAME = _words("name names nm nom nombre nome naam navn namn nazwa имя 名前 名字 이름")
PERSON_NAME = _words("""
firstname lastname fullname givenname familyname middlename maidenname fname lname forename surname nickname
username vorname nachname familienname benutzername prenom nomdefamille nomcomplet apellido apellidos
nombrecompleto cognome sobrenome nomecompleto voornaam achternaam fornavn etternavn efternamn fornamn imie
nazwisko soyad фамилия фио отчество 姓名 氏名 성명
""")
PERSON = _words("""
beneficiary brother carer caregiver daughter husband relative sibling sister son wife
agent applicant assignee author borrower buyer caller candidate cardholder child client contact cust
customer doctor donor driver employee father guardian guest holder interviewer login manager member mother
nurse owner parent participant passenger patient payee person physician player pupil recipient rep
respondent salesperson sender spouse staff student subscriber supervisor teacher tenant user kunde kunden
kaufer mitarbeiter ansprechpartner benutzer acheteur employe utilisateur cliente comprador empleado paciente
usuario utente paziente klant medewerker клиент 客户 顧客
""")
# Many of these things are named after people.
THING = _words("""
airport award brand city college company country county district firm hospital hurricane make manufacturer
model park product region school shop species stadium state station store storm team town university venue
marke stadt marque ville marca ciudad
""")
BIRTH_DATE = _words("""
dob birthday birthdate birthdt dateofbirth datebirth dateborn bday bdate brthdt brthdtc geburtsdatum ddn
gebdatum gebdat datedenaissance datenaissance fechadenacimiento fechanacimiento fechanac datadinascita
datanascita datadenascimento datanascimento geboortedatum fodelsedatum fodselsdato dataurodzenia dogumtarihi
датарождения 出生日期 生年月日 생년월일 geburtstag
""")
BIRTH = BIRTH_DATE | _words("birth born geburt geboren naissance nacimiento nascita nascimento рождения")
SECRET = _words("""
password passwd pwd pw passcode passphrase passwordhash passwordhint pin otp cvv cvc secret secretkey apikey
accesskey privatekey apitoken authtoken accesstoken refreshtoken sessiontoken credential credentials
securityanswer secretanswer passwort kennwort motdepasse mdp contrasena senha wachtwoord пароль
密码 パスワード pword passw pswd psw userpass adminpass loginpass accountpass dbpass upass
""")
LOGIN = _words("""
login loginname logon signin screenname uname usrname anmeldename identifiant логин 用户名
""")
KIN = _words("""
kin nextofkin nok emergencycontact notfallkontakt angehoriger angehorige contactdurgence contactoemergencia
contactodeemergencia
""")
# Ordinary values in a SECRET, LOGIN or KIN column, which say nothing of who a person is.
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
# These whole names may head passwords or user names, but as often head pass/fail or a type of user.
MAYBE_SECRET = _words("pass passe clave parola")
MAYBE_LOGIN = _words("user usr handle benutzer utilisateur usuario utente gebruiker")
PHONE = _words("""
phone telephone tel mobile cell cellphone fax msisdn whatsapp telefon telefono telefone telefoon handy mobil
movil celular cellulare portable телефон 电话 手机 電話 電話番号 전화번호
""")
ACCOUNT = _words("""
account acct card creditcard iban pan ssn nino nhs mrn passport licence license taxid plate konto karte
compte carte cuenta tarjeta conto conta rekening dni nif cpf bsn pesel aadhaar personnummer паспорт
""")
ADDRESS = _words("""
address addr street adresse anschrift strasse direccion domicilio calle indirizzo endereco morada adres
straat ulica адрес 地址 住所 주소
""")
NUMBER = _words("id no nr num number nummer numero")
POSTCODE = _words("""
zip zipcode zcta postcode postal postalcode plz postleitzahl cep pincode postnummer postnr pocztowy индекс
邮编 郵便番号 우편번호
""")
CODE_PREFIX = _words("code codigo codice cod")  # as in `code_postal`
CODE = _words("""
code codes codigo codice kod kode fips geoid naics sic nace isco icd sku ean upc gtin isbn mcc
""")
# Whole numbers under these names are amounts, however they are spread.
AMOUNT = _words("""
amount area assets balance budget bytes cost count debt distance earnings exports fee gdp gnp imports income
length limit mass mileage miles pay pop population price profit rent revenue salary sales size spend sum
total turnover value volume votes wage weight betrag einkommen einwohner gehalt preis umsatz montant prix
revenu salaire importe ingreso poblacion precio salario prezzo preco valor
""")


def fold_text(text: str) -> str:
    """Return the text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", text.casefold())
    letters = (letter for letter in decomposed if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", "".join(letters))


def name_words(name: Hashable) -> list[str]:
    """Split a name such as `customerID` or `Téléphone_2` into folded words, without its digits."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(name))
    return re.findall(r"[^\W\d_]+", fold_text(spaced))


def names_key(name: Hashable) -> bool:
    words = name_words(name)
    return not KEY.isdisjoint([*words[:1], *words[-1:]])


def names_name(name: Hashable) -> bool:
    return not NAME.isdisjoint(name_words(name)[-1:])


def names_serial_number(name: Hashable) -> bool:
    words = name_words(name)
    return words[-1:] in (["key"], ["unnamed"]) or (len(words) > 1 and words[-1] in SERIAL)


def names_code(name: Hashable) -> bool:
    """Return True for `zip`, `postal code` and `store_code`, but not `zip_income` or `lines of code`."""
    words = [word for word in name_words(name) if word not in NUMBER]
    if not words or "of" in words:
        return False
    ends_in_code = words[-1] in POSTCODE or words[-1] in CODE or words[-1].endswith("code")
    return ends_in_code or (len(words) > 1 and words[0] in CODE_PREFIX)


def names_remarks(name: Hashable) -> bool:
    """Return True for `comment` and `notes on sample`, and False for `note type`."""
    words = name_words(name)
    if not words:
        return False
    return bool(REMARK.fullmatch(words[-1]) or (words[0].endswith("s") and REMARK.fullmatch(words[0])))


def names_axis(name: Hashable) -> bool:
    """Return whether numbers that count the rows are a variable, as they are under `day`, `rank` or `x1`."""
    return names_time_or_rank(name) or bool(re.fullmatch("[a-z]?", " ".join(name_words(name))))


def names_time_or_rank(name: Hashable) -> bool:
    return any(map(TIME_OR_RANK.fullmatch, name_words(name)))


def names_amount(name: Hashable) -> bool:
    return any(word in AMOUNT or word.removesuffix("s") in AMOUNT for word in name_words(name))


def names_location(name: Hashable) -> bool:
    return bool(LOCATION.match(fold_text(str(name))))


def names_percentage(name: Hashable, examples: tuple[str, ...]) -> bool:
    """Return whether the name, or the format of the values, suggests a percentage that stops at 100."""
    text = f"{name} {examples}".casefold()
    return bool(PERCENT.search(text)) and not MAY_PASS_100.search(text)


class PersonalHints:
    """The personal details that a column's name suggests.

    Most go by how the name ends, past a word for "number": `customer_id` names a person, `customer_type` not.
    """

    def __init__(self, name: Hashable) -> None:
        whole_words = name_words(name)
        joined = "".join(whole_words)  # for `D.O.B.` or `patientdob`
        words = [part for word in whole_words for part in _split_compound(word)]
        unnumbered = [word for word in words if word not in NUMBER]
        nouns = [word for word in unnumbered if word not in PREPOSITIONS]
        endings = _endings(nouns) | _endings(unnumbered)
        owners = [word for word in nouns if word not in NAME]  # "customer", in `customer name`

        self.has_number = not NUMBER.isdisjoint(words)
        self.ends_in_id = bool(whole_words) and whole_words[-1].endswith("id")
        self.person = not PERSON.isdisjoint(nouns[-1:])
        self.thing = not THING.isdisjoint(owners)
        self.kin = not KIN.isdisjoint(endings) or "".join(owners) in KIN

        self.has_name = not NAME.isdisjoint(nouns)
        self.only_name = self.has_name and not owners
        is_owned_by_person = bool(owners) and PERSON.issuperset(owners)
        self.person_name = not PERSON_NAME.isdisjoint(endings) or (self.has_name and is_owned_by_person)

        self.account = not ACCOUNT.isdisjoint(endings)
        self.address = not ADDRESS.isdisjoint(nouns)
        self.phone = not PHONE.isdisjoint(nouns) and AMOUNT.isdisjoint(nouns)
        self.ends_in_phone = not PHONE.isdisjoint(endings)

        self.secret = not SECRET.isdisjoint(endings)
        self.maybe_secret = joined in MAYBE_SECRET
        self.login = not LOGIN.isdisjoint(endings)
        self.maybe_login = joined in MAYBE_LOGIN

        self.birth_date = not BIRTH_DATE.isdisjoint(endings)
        self.only_birth = self.birth_date or joined in BIRTH or joined.endswith(tuple(BIRTH_DATE))
        # A short word such as "born" is also a part of unrelated ones, so it counts only at the end.
        self.birth = not BIRTH.isdisjoint(words) or any(
            joined.endswith(word) or (len(word) > len("born") and word in joined) for word in BIRTH
        )


def _split_compound(word: str) -> list[str]:
    """Split a German or Dutch compound, such as Kundennummer or Telefonnr."""
    return [part for part in re.split(r"(?<=\w{3})(nummer|nr|name|id)$", word) if part]


def _endings(words: list[str]) -> set[str]:
    """Return the last word, the last two joined, and so on."""
    return {"".join(words[start:]) for start in range(len(words))}
