"""Public encrypted-DNS services. Only names that serve DNS alone belong here, not their owners' web sites."""

NAMES = """
8888.google adblock.doh.mullvad.net adblock.mydns.network adult-filter-dns.cleanbrowsing.org
anycast.censurfridns.dk anycast.uncensoreddns.org basic.rethinkdns.com blitz.ahadns.com canadianshield.cira.ca
child-noads.joindns4.eu child.joindns4.eu cloudflare-dns.com cloudflare-gateway.com d.adguard-dns.com
dns-doh.dnsforfamily.com dns-dot.dnsforfamily.com dns-family.adguard.com dns-noads.wevpn.com
dns-nosec.quad9.net dns-nyc.aaflalo.me dns-unfiltered.adguard.com dns.aa.net.uk dns.aaflalo.me
dns.adguard-dns.com dns.adguard.com dns.adguard.ru dns.alidns.com dns.arapurayil.com dns.artikel10.org
dns.bebasid.com dns.brahma.world dns.caliph.dev dns.cfiec.net dns.circl.lu dns.cloudflare.com dns.cmrg.net
dns.comss.one dns.containerpi.com dns.controld.com dns.decloudus.com dns.digitale-gesellschaft.ch
dns.digitalsize.net dns.dns-over-https.com dns.dnshome.de dns.dnsoverhttps.net dns.dnswarden.com
dns.flatuslifir.is dns.google dns.google.com dns.hostux.net dns.ipv6dns.com dns.kernel-error.de dns.levonet.sk
dns.linkr.ninja dns.mullvad.net dns.neutopia.org dns.nextdns.io dns.njal.la dns.opendns.com
dns.osl.basekampen.net dns.oszx.co dns.pub dns.pumplex.com dns.quad9.net dns.rubyfish.cn dns.seby.io
dns.shaw.ca dns.silen.org dns.sse.cisco.com dns.surfshark.com dns.switch.ch dns.t53.de dns.telekom.de
dns.therifleman.name dns.twnic.tw dns.umbrella.com dns.wevpn.com dns.wikimedia.org dns0.eu dns1.nextdns.io
dns10.quad9.net dns11.quad9.net dns12.quad9.net dns13.quad9.net dns2.nextdns.io dns64.dns.google
dns9.quad9.net dnses.alekberg.net dnsforge.de dnsnl.alekberg.net dnsovertls.sinodun.com
dnsovertls1.sinodun.com dnsovertls2.sinodun.com dnsovertls3.sinodun.com dnsse.alekberg.net doh-2.seby.io
doh-ch.blahdns.com doh-de.blahdns.com doh-fi.blahdns.com doh-jp.blahdns.com doh-pure.onedns.net
doh-sg.blahdns.com doh.360.cn doh.42l.fr doh.applied-privacy.net doh.appliedprivacy.net doh.armadillodns.net
doh.blahdns.com doh.bortzmeyer.fr doh.captnemo.in doh.centraleu.pi-dns.com doh.cleanbrowsing.org doh.cox.net
doh.crypto.sx doh.dns.apple.com doh.dns.sb doh.dns.snopyta.org doh.dns4all.eu doh.dnsfilter.com
doh.dnslify.com doh.dnswarden.com doh.eastas.pi-dns.com doh.eastau.pi-dns.com doh.eastus.pi-dns.com
doh.familyshield.opendns.com doh.ffmuc.net doh.la.ahadns.net doh.li doh.libredns.gr doh.mullvad.net
doh.netweaver.uk doh.nl.ahadns.net doh.northeu.pi-dns.com doh.ny.ahadns.net doh.onedns.net doh.opendns.com
doh.post-factum.tk doh.powerdns.org doh.pub doh.qis.io doh.quickline.ch doh.safesurfer.io
doh.sandbox.opendns.com doh.sb doh.seby.io doh.securedns.eu doh.spectrum.com doh.this.web.id doh.tiar.app
doh.tiarap.org doh.umbrella.com doh.westus.pi-dns.com doh.xfinity.com dot-ch.blahdns.com dot-de.blahdns.com
dot-fi.blahdns.com dot-jp.blahdns.com dot-pure.onedns.net dot-sg.blahdns.com dot.360.cn dot.dns.yandex.net
dot.ffmuc.net dot.libredns.gr dot.onedns.net dot.pub dot.sb dot.seby.io dot.securedns.eu dot.tiar.app
dot.tiarap.org dot.xfinity.com dot1.applied-privacy.net family-filter-dns.cleanbrowsing.org
family.adguard-dns.com familyshield.opendns.com fi.doh.dns.snopyta.org fi.dot.dns.snopyta.org
freedns.controld.com ibksturm.synology.me jp.tiar.app jp.tiarap.org kaitain.restena.lu kids.dns0.eu
max.rethinkdns.com noads.joindns4.eu ns0.fdn.fr ns1.fdn.fr odvr.nic.cz one.one.one.one ordns.he.net
pdns.faelix.net protective.joindns4.eu public.dns.iij.jp rdns.faelix.net resolver.dnscrypt.info
resolver.noaddns.com resolver1.dns.watch resolver2.dns.watch sandbox.opendns.com secure.avastdns.com
security-filter-dns.cleanbrowsing.org sky.rethinkdns.com uncensored.dnswarden.com unfiltered.adguard-dns.com
unfiltered.joindns4.eu unicast.censurfridns.dk unicast.uncensoreddns.org wikimedia-dns.org zero.dns0.eu
""".split()  # noqa: SIM905

_TARGET, _PROXY = "an oblivious DoH target", "an oblivious DoH relay"
OBLIVIOUS = {
    "odoh.cloudflare-dns.com": _TARGET,
    "odoh.crypto.sx": _TARGET,
    "odoh-relay.edgecompute.app": _PROXY,
    "odoh1.surfdomeinen.nl": _PROXY,
}

RELAYS = dict.fromkeys(["mask.icloud.com", "mask-h2.icloud.com"], "iCloud Private Relay")

# Anycast addresses that do little but resolve.
ADDRESSES = """
1.1.1.1 1.0.0.1 1.1.1.2 1.0.0.2 1.1.1.3 1.0.0.3 104.16.248.249 104.16.249.249 162.159.61.3 162.159.61.4
172.64.41.3 172.64.41.4 8.8.8.8 8.8.4.4 9.9.9.9 9.9.9.10 9.9.9.11 149.112.112.9 149.112.112.10 149.112.112.11
149.112.112.112 94.140.14.14 94.140.15.15 94.140.14.15 94.140.15.16 94.140.14.140 94.140.14.141 208.67.222.222
208.67.220.220 146.112.41.2 185.228.168.9 185.228.168.168 194.242.2.2 76.76.2.0 76.76.2.11 223.5.5.5 223.6.6.6
1.12.12.12 120.53.53.53 185.222.222.222 45.11.45.11 162.159.36.1 162.159.46.1 9.9.9.12 149.112.112.12
176.103.130.130 176.103.130.131 176.103.130.132 176.103.130.134 208.67.222.123 208.67.220.123 146.112.41.3
185.228.169.9 185.228.169.168 185.228.168.10 185.228.169.11 45.90.28.0 45.90.30.0 101.101.101.101 74.82.42.42
77.88.8.8 77.88.8.1 2606:4700:4700::1111 2606:4700:4700::1001 2606:4700::6810:f8f9 2606:4700::6810:f9f9
2001:4860:4860::8888 2001:4860:4860::8844 2620:fe::fe 2620:fe::9 2a10:50c0::ad1:ff 2a10:50c0::ad2:ff
2620:119:35::35 2001:4860:4860::64 2001:4860:4860::6464 2620:fe::10 2620:fe::11 2620:fe::fe:9 2400:3200::1
2400:3200:baba::1 2a06:98c1:52::3 2a06:98c1:52::4 2803:f800:53::3 2803:f800:53::4
""".split()  # noqa: SIM905
