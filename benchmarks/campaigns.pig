shown = LOAD '$input' USING PigStorage(' ')
    AS (cookie:chararray, campaign:chararray, product:chararray, click:chararray);
impressions = FOREACH (GROUP shown BY campaign) GENERATE group AS campaign, COUNT(shown) AS total;

clicked = DISTINCT (FILTER shown BY click == 'true');
clicks = FOREACH (GROUP clicked BY campaign) GENERATE group AS campaign, COUNT(clicked) AS total;

paired = JOIN impressions BY campaign LEFT OUTER, clicks BY campaign;
scores = FOREACH paired GENERATE
    impressions::campaign, (clicks::total IS NULL ? 0L : clicks::total), impressions::total;
STORE scores INTO '$output';
