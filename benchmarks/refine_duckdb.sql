-- The benchmark pipeline by hand: typed transformed tiers, a sorted consolidated tier, and every check on them.
-- Run with the variables `graph`, `scs` and `locator` (raw files), in the folder that gets the output.
set preserve_insertion_order = false;
set enable_progress_bar = false;

create table graph_text as
select response, record, car.vin, car.dealer.id as dealer_id, car.model.name as model, car.model.year as model_year,
       car.model.trim as "trim", car.colors.exterior as exterior_color,
       list_filter(car.prices, lambda p: p.type = 'list')[1].value as msrp,
       list_filter(car.prices, lambda p: p.type = 'sale')[1].value as price
from (select response, unnest(cars) as car, generate_subscripts(cars, 1) as record
      from (select file_row_number as response, from_json(decode(body), '{"data": {"cars": [{
              "vin": "VARCHAR", "dealer": {"id": "VARCHAR"}, "colors": {"exterior": "VARCHAR"},
              "model": {"name": "VARCHAR", "year": "VARCHAR", "trim": "VARCHAR"},
              "prices": [{"type": "VARCHAR", "value": "VARCHAR"}]}]}}').data.cars as cars
            from read_parquet(getvariable('graph'), file_row_number = true)));

create table scs_text as
select response, record, car.vin, car.seller.code as dealer_id, car.carline.description as model,
       car.modelYear as model_year, car.trimline.description as "trim", car.paint.description as exterior_color,
       car.pricing.msrp as msrp, car.pricing.asking as price
from (select response, unnest(cars) as car, generate_subscripts(cars, 1) as record
      from (select file_row_number as response, from_json(decode(body), '{"result": {"vehicles": [{
              "vin": "VARCHAR", "seller": {"code": "VARCHAR"}, "carline": {"description": "VARCHAR"},
              "modelYear": "VARCHAR", "trimline": {"description": "VARCHAR"}, "paint": {"description": "VARCHAR"},
              "pricing": {"msrp": "VARCHAR", "asking": "VARCHAR"}}]}}').result.vehicles as cars
            from read_parquet(getvariable('scs'), file_row_number = true)));

create table dealers as
select distinct on (dealer.id) dealer.id as entity_id, dealer.id as dealer_id, dealer.city
from (select unnest(from_json(decode(body), '{"dealers": [{"id": "VARCHAR", "city": "VARCHAR"}]}').dealers) as dealer
      from read_parquet(getvariable('locator')));
copy (from dealers order by entity_id) to 'dealers.parquet' (compression zstd, compression_level 1);

-- for each FEED
create view FEED_typed as
select * replace (try_cast(model_year as smallint) as model_year, try_cast(msrp as decimal(12, 2)) as msrp,
                  try_cast(price as decimal(12, 2)) as price)
from FEED_text;

create table FEED_rejects as
from FEED_text
where (model_year is not null and try_cast(model_year as smallint) is null)
   or (msrp is not null and try_cast(msrp as decimal(12, 2)) is null)
   or (price is not null and try_cast(price as decimal(12, 2)) is null);

create table FEED_repeats as
from FEED_typed semi join (select vin from FEED_text group by vin having count(*) > 1) using (vin);

create table FEED as
select * exclude (response, record) from FEED_typed anti join FEED_repeats using (vin)
union all by name
select vin, arg_max(columns(* exclude (vin, response, record)), response * 1000000 + record)
from FEED_repeats group by vin;
copy FEED to 'FEED.parquet' (compression zstd, compression_level 1);

create table FEED_discrepancies as
select pattern, count(*) as entities, min(vin, 50) as samples
from (select vin, list_value(*columns(* exclude (vin))) as pattern
      from (select vin, min(columns(* exclude (vin, response, record))) <> max(columns(* exclude (vin, response, record)))
            from FEED_repeats group by vin))
where list_contains(pattern, true) group by pattern;
drop table FEED_text;
-- end

create table joined as
select vin as entity_id, vin, coalesce(g.dealer_id, s.dealer_id) as dealer_id, coalesce(g.model, s.model) as model,
       coalesce(g.model_year, s.model_year) as model_year, coalesce(g.trim, s.trim) as "trim",
       coalesce(g.exterior_color, s.exterior_color) as exterior_color, coalesce(g.msrp, s.msrp) as msrp,
       coalesce(g.price, s.price) as price, g.vin is not null as in_graph, s.vin is not null as in_scs,
       s.price as scs_price,
       concat_ws(',', if(g.dealer_id <> s.dealer_id, 'dealer_id', null), if(g.model <> s.model, 'model', null),
                 if(g.model_year <> s.model_year, 'model_year', null), if(g.trim <> s.trim, 'trim', null),
                 if(g.exterior_color <> s.exterior_color, 'exterior_color', null),
                 if(g.msrp <> s.msrp, 'msrp', null), if(g.price <> s.price, 'price', null)) as pattern
from graph g full join scs s using (vin);

create table cross_discrepancies as
select pattern, count(*) as entities, min((vin, price, scs_price), 50) as samples
from joined where pattern <> '' group by pattern;

create table overlap as
select dealer_id, count_if(in_graph) as graph, count_if(in_scs) as scs, count_if(in_graph and in_scs) as in_both,
       min(vin, 50) filter (not (in_graph and in_scs)) as missing
from joined group by dealer_id;

create table orphans as
select dealer_id, count(*) as cars from joined anti join dealers using (dealer_id)
where dealer_id is not null group by dealer_id;

create table integrity as select count(*) as cars, count(entity_id) as keyed from joined;

copy (select j.* exclude (in_graph, in_scs, scs_price, pattern),
             case when in_graph and in_scs then ['graph', 'scs'] when in_graph then ['graph'] else ['scs'] end as sources,
             d.entity_id as dealers_ref
      from joined j left join dealers d using (dealer_id) order by j.entity_id)
to 'inventory.parquet' (compression zstd, compression_level 1);
