adjust_bottle: 400
dump_bin_bigbin: 600
open_laptop: 700
place_a2b_left: 400
place_object_scale: 400
put_bottles_dustbin: 1700
put_object_cabinet: 700
