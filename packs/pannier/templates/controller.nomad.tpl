[[- $settings := dict ]]
[[- template "pannier.pack" (dict "given" (vars .) "settings" $settings) ]]
[[- if eq $settings.mode "split" ]][[ template "pannier.job" (dict "settings" $settings "mode" "controller") ]][[ end -]]
