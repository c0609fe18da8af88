"""What a header suggests that its column holds, in the languages of Europe's suppliers."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from columnar_ingest.catalog.syntax.base import plain_name

# How well a name fits: it is the whole header, some of its words, or a part of a word.
WHOLE, WORDS, PART = 3, 2, 1

_PRICE = (
    "*price,*preis,prix,precio,prezzo,preço,*prijs,*pris,cena,ceny,cijena,цена,ціна,fiyat,fiyatı,ár,ára,*hinta,preț,"
    "kaina,τιμή,VK,PVP,PV,PU,tarif,tarifa,amount,Betrag,стоимость,Brutto,Netto"
)
_NOT_OURS = (
    "category,*kategorie,catégorie,brand,merchant,shop,store,feed,supplier,vendor,manufacturer,*hersteller,fabricant,"
    "*lieferant,fournisseur,producenta,производителя,tax,*zoll,customs,HS,taric,color,colour,*farb,couleur,size,image,"
    "*bild,warehouse,country,currency,language,shipping,*warengruppe,unit,option,attribute,seller,customer,order"
)
_GROUP = (
    "parent id,parent sku,item group id,product group id,group id,style id,style code,style number,style no,master id,"
    "master sku,*vaterartikel,*hauptartikel,*elternartikel,*stammartikel,référence parent,parent,padre,model id,"
    "model code,model number,Modellnummer,Modell Nr,style,handle"
)

# Of each meaning, the best name first. A name with a star also counts inside a longer word, and one with = only alone.
_NAMES = {
    "id": "=id,product id,item id,article id,artikel id,id produit,id producto,id prodotto,id produktu,id товара,"
    "offer id,=uid,=uuid,=identifiant,=identifier",
    "code": "sku,*artikelnummer,*artikelnr,Art Nr,Art No,Artikelcode,item number,item no,item code,article number,"
    "article no,article code,product code,product number,product no,stock code,part number,part no,*bestellnummer,"
    "Best Nr,Bestellnr,*produktnummer,Produktnr,*varenummer,Varenr,*tuotenumero,tuotekoodi,référence,réf,code article,"
    "referencia,referência,código,cod,codice,артикул,код,kod,indeks,symbol,kodu,cikkszám,šifra,κωδικός,code,=item,"
    "=article,=Artikel,=number,=Nummer,=no,=nr,mpn",
    "variant": "variant id,variation id,variant sku,sku id,Varianten ID,Variantennummer,child sku,id variante",
    "group": _GROUP,
    "gtin": "*gtin,ean,ean13,upc,*barcode,bar code,isbn,code barre,code barres,código de barras,codice a barre,"
    "*strichcode,*штрихкод,kod kreskowy,barkod,*streckkod",
    "title": "product name,product title,=title,=name,item name,article name,*artikelname,*produktname,*bezeichnung,"
    "Titel,désignation,libellé,nom,titre,nombre,denominación,título,nome,titolo,denominazione,designação,*naam,*namn,"
    "*navn,benämning,*nimi,nazwa,název,názov,naziv,наименование,название,назва,ürün adı,megnevezés,terméknév,denumire,"
    "title,name,Kurztext,=product,=Produkt,=produit,=producto,=prodotto,=produto,=товар,"
    "=имя,=Artikel,=item,=article,=label",
    "description": "=description,long description,product description,*beschreibung,Langtext,description,descriptif,"
    "descripción,descrizione,descrição,*omschrijving,*beschrijving,*beskriv,kuvaus,opis,popis,описание,опис,açıklama,"
    "leírás,descriere,desc,=details,body html,=body,=text",
    "brand": "brand,Marke,Markenname,marque,marca,merk,marka,značka,märke,varumärke,mærke,бренд,manufacturer,"
    "Hersteller,Herstellername,fabricant,fabricante,produttore,fabrikant,producent,výrobce,производитель,gyártó,"
    "vendor,=make,=maker",
    "category": "category,categories,*kategori,catégorie,catégories,categoría,*warengruppe,*produktgruppe,"
    "*artikelgruppe,product type,product group,famille,familia,*productgroep,категория,раздел,группа,=group,=Gruppe",
    "tags": "tags,keywords,Schlagworte,Schlagwörter,mots clés,etiquetas,теги",
    "url": "product url,product link,=url,=link,permalink,*link,url,lien,enlace,ссылка",
    "images": "*image,*bild,*photo,*foto,*picture,img,imagen,*immagin,*afbeelding,*zdjęci,*obráz,*изображени,*фото,"
    "картинка,resim,görsel,gallery,=media",
    "price": f"=price,selling price,sales price,*verkaufspreis,prix de vente,precio de venta,*verkoopprijs,{_PRICE}",
    "currency": "currency,Währung,Waehrung,devise,moneda,moeda,valuta,waluta,měna,валюта,para birimi",
    "quantity": "stock quantity,*stock,*bestand,inventory,on hand,*voorraad,existencias,giacenza,estoque,*lager,stan,"
    "*sklad,*остаток,остатки,stok,készlet,stoc,*varasto,quantity,qty,available,verfügbar,disponible,Menge,Anzahl,"
    "quantité,qté,cantidad,quantità,quantidade,aantal,antal,ilość,množství,количество,кол во,adet,наличие",
    "availability": "availability,in stock,stock status,*verfügbar,*verfuegbar,*lieferbar,*lieferstatus,*disponib,"
    "*beschikbaar,*leverbaar,*dostępn,*dostupn,*наличи,available,*stock,*lager,*voorraad,*bestand,*sklad,=status",
    "flag": "availability,in stock,available,*verfügbar,*verfuegbar,*lieferbar,*disponib,auf Lager,en stock",
    "status": "=status,=active,is active,=aktiv,=actif,=activo,=attivo,=actief,=aktywny,=published,=enabled,=visible",
    "color": "color,colour,Farbe,couleur,colore,cor,kleur,färg,farve,kolor,barva,цвет,renk",
    "size": "size,Größe,Groesse,taille,pointure,talla,taglia,tamanho,maat,storlek,størrelse,rozmiar,"
    "velikost,размер,beden",
    "option": "option1 value,option2 value,option3 value,option value,=option,=variant,=Variante,=variation,"
    "Ausführung,=déclinaison,=wariant,=вариант",
    # What kind of price it is.
    "cost": "cost,costs,*purchase,buy,buying,*wholesale,trade,dealer,invoice,supplier,*einkauf,EK,HEK,*händler,achat,"
    "compra,coste,costo,custo,acquisto,*inkoop,*inköp,*indkøb,*zakup,*nákup,*hurt,*закуп,*опт,alış",
    "measure": "*grundpreis,base price,unit pricing,kg,kilo,litre,liter,litro",
    "former": "before,vor,RRP,MSRP,SRP,UVP,PVC,PVPR,old,was,former,original,compare,regular,list,*listprice,*oldprice,"
    "recommended,suggested,"
    "*listenpreis,*streich,*statt,alter,*empf,barré,conseillé,ancien,anterior,recomendado,listino,"
    "*advies,oude,stara,původní,старая,РРЦ",
    "sale": "sale,*saleprice,special,*promo,offer,discount,discounted,*rabatt,reduced,"
    "*aktion,*angebot,*sonder,soldé,remisé,oferta,"
    "offerta,scontato,*actie,*aanbieding,*kampanj,*tilbud,akční,акция,скидкой,indirimli",
    "gross": "*brutto,gross,incl,inc,inkl,including,with,TTC,con,com,ivato,s DPH,с НДС,dahil,retail,*розн,PVP",
    "net": "*netto,net,excl,ex,exkl,excluding,without,zzgl,ohne,HT,sin,sem,bez,без,hariç,esclusa",
    "cents": "cents,cent,pence,centimes,minor",
    "thumbnail": "*thumb,*vorschau,*miniat,small,icon,logo",
}
_ALSO = {"price": "RRP,MSRP,SRP,UVP,PVC,PVPR,РРЦ,EK,HEK,listino,=cost"}
_NEVER = {
    "id": f"{_NOT_OURS},parent,group,variant",
    "code": f"{_NOT_OURS.replace('supplier,vendor,', '').replace('*lieferant,fournisseur,', '')},{_GROUP},ean,bar,"
    "barre,barres,barras,kreskowy,postal,zip,vat,price,delivery",
    "group": "category,*kategorie,name,url",
    "title": f"{_NOT_OURS},file,meta,seo,parent,id",
    "description": "meta,seo,category,image",
    "brand": "id,code,number,no,nr,sku,part,url,logo,*nummer",
    "category": "id,code,nr,url",
    "url": "*image,*bild,*photo,*thumb,video,pdf,brand,category,logo,datasheet,Datenblatt",
    "images": "srcset,alt,download",
    "price": "shipping,delivery,*versand,*liefer,port,livraison,envío,=price unit,"
    "*pfand,deposit,*umsatz,total,*gesamt,margin,marge,tax amount,vat amount,discount amount,"
    "*rabattbetrag,"
    "weight,*gewicht,poids,peso,waga,date,*datum,id,group,*gruppe,percent,différence,różnica",
    "quantity": "min,minimum,max,maximum,*mindest,order,pack,package,carton,box,VPE,*verpack,sold,code,id,date,price,"
    "*platz,*ort,location,low",
    "availability": "date,*datum,manage,low",
    "color": "code,id,hex",
    "size": "system,type,pack,package,file,id,code,chart",
}
_ASIDE = re.compile(r"\(.*?\)|\[.*?\]")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_HUMP = re.compile(r"(?<=[a-zäöü])(?=[A-Z])")


class Fit(NamedTuple):
    """The higher, the better. `rank` orders the names of one meaning."""

    level: int
    rank: int


@cache
def _names(listed: str) -> list[tuple[str, str]]:
    return [(name[0], plain_name(name)) for name in listed.split(",")]


@lru_cache(maxsize=1024)
def _spellings(header: str) -> tuple[str, str, set[str]]:
    """Without what stands in brackets, with it, and each run of a few words."""
    words = [plain_name(word) for word in _WORD.findall(_HUMP.sub(" ", header[:200]))]
    runs = {"".join(words[start : start + length]) for start in range(len(words)) for length in (1, 2, 3, 4)}
    return plain_name(_ASIDE.sub("", header[:200])), "".join(words), runs


def _fit(header: str, listed: str) -> Fit | None:
    whole, letters, runs = _spellings(header)

    def level(mark: str, name: str) -> int:
        if name in (whole, letters):
            return WHOLE
        return 0 if mark == "=" else WORDS if name in runs else PART * (mark == "*" and name in letters)

    fits = (Fit(found, -rank) for rank, name in enumerate(_names(listed)) if (found := level(*name)))
    return max(fits, default=None)


def fit(header: str, meaning: str) -> Fit | None:
    """How well `header` names that meaning, if at all."""
    found = _fit(header, _NAMES[meaning]) or (meaning in _ALSO and _fit(header, _ALSO[meaning]))
    return None if not found or rules_out(header, meaning) else found


def rules_out(header: str, meaning: str) -> bool:
    """Whether `header` speaks of something else, as "Shipping price" does."""
    return meaning in _NEVER and _fit(header, _NEVER[meaning]) is not None


def is_header(text: str) -> bool:
    """Whether a cell reads like the name of a column, and not like a value that has such a word."""
    meanings = ("id", "code", "gtin", "title", "description", "brand", "category", "images", "price", "quantity")
    least = WHOLE if re.search(r"\d|://", text) else WORDS
    return len(text) < 60 and any(found.level >= least for meaning in meanings if (found := fit(text, meaning)))
