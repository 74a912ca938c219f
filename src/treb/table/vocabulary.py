"""Words that tell a person's details, in the languages that tables most often come in.

They are in lower case and without accents. A given name that is also a common word or place is left out.
"""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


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
FAMILY_NAMES = (
    *"王李张張刘劉陈陳杨楊黄黃赵趙吴吳周徐孙孫马馬朱胡郭何林罗羅高郑鄭梁谢謝宋唐许許韩韓邓鄧冯馮曹彭曾",
    *"김이박최정강조윤장임한오서신권황송류홍",
    *_words("佐藤 鈴木 高橋 田中 伊藤 渡辺 山本 中村 小林 加藤 吉田 山田 佐々木 山口 松本 井上 木村 清水"),
)

# Headings, or their last words.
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
# Many of these are named after people.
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
密码 パスワード
""")
LOGIN = _words("login loginname logon signin screenname anmeldename identifiant логин 用户名")
KIN = _words("""
kin nextofkin nok emergencycontact notfallkontakt angehoriger angehorige contactdurgence contactoemergencia
contactodeemergencia
""")
# Ordinary answers under the three sorts of heading above, which say nothing of who a person is.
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
""")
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
CODE = _words("""
code codes codigo codice kod kode fips geoid naics sic nace isco icd sku ean upc gtin isbn mcc
""")
# Whole numbers under these headings are amounts, however they are spread.
AMOUNT = _words("""
amount area assets balance budget bytes cost count debt distance earnings exports fee gdp gnp imports income
length limit mass mileage miles pay pop population price profit rent revenue salary sales size spend sum
total turnover value volume votes wage weight betrag einkommen einwohner gehalt preis umsatz montant prix
revenu salaire importe ingreso poblacion precio salario prezzo preco valor
""")
