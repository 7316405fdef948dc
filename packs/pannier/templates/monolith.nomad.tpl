[[- $settings := dict ]]
[[- template "pannier.pack" (dict "given" (vars .) "settings" $settings) ]]
[[- if eq $settings.mode "monolith" ]][[ template "pannier.job" (dict "settings" $settings "mode" "monolith") ]][[ end -]]
